# yaml-language-server: $schema=../schemas/manifest.schema.json
# Every model at two sizes, scored on the same grid nodes of the simulated plant.
version: 1
name: all-models
datasets:
  plant: {type: demo}
grid: {nodes: 6000}
targets:
  defect: {type: annotations, frame: scan, radius_mm: 18}
preprocessing:
  mesh: {type: graph, size: [1500, 750]}
  cloud: {type: points, size: [2048, 1024]}
  views: {type: image, size: [48, 32]}
  voxels: {type: voxel, size: [32, 24], cube: true}
  patches: {type: uv, size: [10, 6]}
models:
  constant: {type: constant}
  default: {type: default, input: mesh}
  boosted_trees: {type: boosted_trees, input: mesh}
  mlp: {type: mlp, input: mesh}
  meshgraphnet: {type: meshgraphnet, input: mesh}
  graph_unet: {type: graph_unet, input: mesh}
  diffusionnet: {type: diffusionnet, input: mesh}
  transolver: {type: transolver, input: cloud}
  pointnet: {type: pointnet, input: cloud}
  unet2d: {type: unet2d, input: views}
  unet3d: {type: unet3d, input: voxels}
  fno: {type: fno, input: voxels}
  uvnet: {type: uvnet, input: patches}
splits:
  new_design: {type: kfold, by: design, folds: 3}
