# yaml-language-server: $schema=../schemas/manifest.schema.json
# Learn the displacement of simulated heated domes from a few sensors, with and without a membrane loss.
version: 1
name: membrane
datasets:
  domes: {type: demo_domes, sensors: 8}   # without `sensors`, training cases are labelled at every node
grid: {nodes: 600}
targets:
  displacement: {type: field, column: [ux_mm, uy_mm, uz_mm], max_distance_mm: 7}
preprocessing:
  mesh: {type: graph, size: 300}
models:
  prior: {type: constant}
  gnn: {type: meshgraphnet, input: mesh, width: 32, layers: 3}
  gnn_physics:
    type: meshgraphnet
    input: mesh
    width: 32
    layers: 3
    training:
      losses:
        - huber
        - type: membrane
          displacement: displacement        # the target
          temperature_c: temperature_max_c  # an `inputs` column
          thickness_mm: thickness_mm
          modulus_mpa: [[100, 60], [160, 4]]
          poisson: 0.4
          expansion_per_k: 1.0e-4
          unstrained_c: 120
          pressure_kpa: Pressure            # a process channel
          pushes: along_normal
          clamped: rim
          contact: tool
          gap_mm: Tool gap
          contact_mpa_mm: 0.02
          friction: 0
training: {steps: 300, process_dropout: 0}  # no dropout: both process values are needed
splits:
  new_design: {type: holdout, by: use, test: [test]}
metrics: [mae]
