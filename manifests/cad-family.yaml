# yaml-language-server: $schema=../schemas/manifest.schema.json
# New topology: hold out each family of the simulated plant, with all its revisions.
version: 1
name: cad-family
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
  new_family: {type: leave_one_out, by: family}
