# yaml-language-server: $schema=../schemas/manifest.schema.json
# A first run on the built-in simulated plant. `formrisk demo DIR` writes the same plant as editable files.
# Without `models`, the run trains the default model and three baselines, holding out one design at a time.
version: 1
name: quickstart
datasets:
  plant: {type: demo}
grid: {nodes: 4000}                 # every model is scored on these nodes
targets:
  defect: {type: annotations, frame: scan, radius_mm: 18}
