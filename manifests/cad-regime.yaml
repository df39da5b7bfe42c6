# yaml-language-server: $schema=../schemas/manifest.schema.json
# New material: train on one material grade of the simulated plant, and test on the other.
version: 1
name: cad-regime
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
training: {steps: 300, seeds: [0, 1, 2]}   # designs share a fit, so the variance between seeds is needed
splits:
  new_regime: {type: leave_one_out, by: regime}
