# yaml-language-server: $schema=../schemas/manifest.schema.json
# Representation quality, without labels or models: find the sizes that keep a 20 mm feature within 6 mm.
version: 1
name: quality
datasets:
  plant: {type: demo}
quality: {feature_mm: 20, tolerance_mm: 6}
preprocessing:
  mesh: {type: graph, size: [12000, 6000, 3000, 1500, 750, 300, 100]}
  views: {type: image, size: [128, 64]}
