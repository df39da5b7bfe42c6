# Compares one view along the draw direction with six axis-aligned views, at a similar pixel count, on simulated data.
version: 1
name: height-map
datasets:
  plant: {type: demo}
grid: {nodes: 4000}
targets:
  defect: {type: annotations, radius_mm: 18}
preprocessing:
  top: {type: height_map, size: 64}
  views: {type: image, size: 40}
models:
  prior: {type: constant}
  unet_top: {type: unet2d, input: top}
  fno_top: {type: fno, input: top}
  unet_views: {type: unet2d, input: views}
training: {steps: 300}
splits:
  new_family: {type: leave_one_out, by: family}
