# yaml-language-server: $schema=../schemas/manifest.schema.json
# Robustness: score the trained models on relabelled, remeshed and rotated held-out cases.
version: 1
name: cad-inputs
datasets:
  plant: {type: demo}
grid: {nodes: 4000}
targets:
  defect: {type: annotations, frame: scan, radius_mm: 18}
preprocessing:
  mesh: {type: graph, size: 1000}
models:
  prior: {type: constant}
  local: {type: mlp, input: mesh}
  gnn: {type: meshgraphnet, input: mesh, width: 32, layers: 3}
training: {steps: 300}
splits:
  new_revision: {type: leave_one_out, by: design}
robustness:
  relabel: true
  remesh: [0.5, 2]                  # trained on 1,000 nodes; tested on 500 and 2,000
  rotate: [10, 90, 360]             # degrees about the draw axis; 360 is the control
