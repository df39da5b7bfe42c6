# yaml-language-server: $schema=../schemas/manifest.schema.json
# Learn simulated temperature histories from a few thermocouples, with and without a heat balance loss.
version: 1
name: thermal
datasets:
  oven: {type: demo_oven, sensors: 8}   # without `sensors`, training cases are labelled at every node
grid: {nodes: 600}
targets:
  temperature: {type: field, column: temperature_c, times: [10, 20, 30, 40, 50, 60], max_distance_mm: 8}
preprocessing:
  mesh: {type: graph, size: 300}
  views: {type: image, size: 20}
channel_masks:
  local: {drop: [process, curvature, shape, boundary]}   # with three designs, these would cause overfitting
models:
  prior: {type: constant}
  fno: {type: fno, input: views, masks: [local], modes: 4, layers: 2}
  gnn: {type: meshgraphnet, input: mesh, masks: [local], width: 32, layers: 3}
  fno_physics:
    type: fno
    input: views
    masks: [local]
    modes: 4
    layers: 2
    training: &physics
      losses:
        - huber
        - type: heat_balance
          temperature: temperature      # the target
          thickness_mm: thickness_mm    # a name selects a per-case value
          density_kg_m3: 7850
          heat_capacity_j_kgk: 480
          conductivity_w_mk: 45
          initial_c: 20
          convection_w_m2k: 12
          air_c: 20
          heaters: history
          emissivity: 0.6
          upper_z_mm: 70
          lower_z_mm: -70
          contact: fixture
          contact_w_m2k: 300
          tool_c: 40
  gnn_physics: {type: meshgraphnet, input: mesh, masks: [local], width: 32, layers: 3, training: *physics}
training: {steps: 300}
splits:
  new_design: {type: holdout, by: use, test: [test]}
metrics: [mae]
