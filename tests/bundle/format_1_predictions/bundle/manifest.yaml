version: 1
name: tiny
task: prediction
datasets:
  line:
    type: table
    role: all
    evidence: synthetic
    draw_direction: [0.0, 0.0, -1.0]
    path: cases.csv
    columns: {}
    statuses: {}
    date_order: null
    cad_unit: null
    scanners: {}
    process: null
    process_sheets: []
    post_process: [final weight]
    categorical: []
    ignore: []
    keep: []
    heaters: {upper: 'upper {zone}', lower: 'lower {zone}', zones: 3, footprints: heaters.csv}
grid: {nodes: 100, every_face: false}
registration: {tolerance_mm: null}
regions: {}
quality: {feature_mm: null, tolerance_mm: null}
channels:
  position: {type: position}
  normal: {type: normal}
  curvature: {type: curvature, max_distance_mm: null, max_angle_deg: 30.0}
  boundary: {type: boundary}
  shape: {type: shape, scales_mm: null}
  drape: {type: drape}
  heater: {type: heater, spread_mm: 50.0, reach_mm: 100.0}
  thickness: {type: thickness, column: thickness_mm, max_distance_mm: null}
  thermal: {type: thermal, temperature_column: temperature_max_c, cooling_column: cooling_rate_c_s, max_distance_mm: null}
  fixture: {type: fixture, column: fixture_distance_mm, contact_mm: 1.0}
targets:
  defect: {type: annotations, frame: cad, radius_mm: 20.0, max_snap_mm: null, invalid: exclude, min_nodes: 0.25,
    seed: true, by_type: true}
  thickness:
    type: field
    column: thickness_mm
    times: []
    time_column: time
    max_distance_mm: 5.0
    unit: null
preprocessing:
  mesh: {type: graph, size: 50, layout: full}
channel_masks:
  all:
    keep: null
    drop: []
models:
  gnn:
    type: meshgraphnet
    conditioning: film
    process_width: 4
    width: 4
    layers: 1
    hidden_layers: 2
    input: [mesh]
    masks: [all]
    training: {}
  default:
    type: default
    members: 3
    steps: 20
    width: 4
    channel_noise: null
    process_noise: null
    input: [mesh]
    masks: [all]
    training: {}
training:
  steps: 20
  batch: 2
  learning_rate: 0.02
  weight_decay: 0.01
  process_dropout: 0.3
  smoothness: 0.0
  output_weights: {}
  augmentation: {rotations: 0, degrees: 10.0, mirror: false, handedness_confirmed_by: ''}
  calibrate: null
  final_fit: true
  seeds: [0]
  losses:
  - {type: bce, weight: 1.0}
  - {type: huber, weight: 1.0, delta: 0.25}
  - {type: cross_entropy, weight: 1.0}
splits:
  new_design: {type: leave_one_out, by: design}
metrics:
- {name: ap, type: ap}
- {name: bce, type: bce}
- {name: mae, type: mae}
robustness:
  relabel: false
  remesh: []
  rotate: []
