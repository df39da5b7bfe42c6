# Face classes on MFCAD: parts 0-1999 train, and parts 2000-2399 are held out. mfcad.py runs this.
version: 1
name: mfcad
datasets:
  mfcad: {type: mfcad, path: mfcad, train: 2000, test: 400}
grid: {nodes: 500}
targets:
  feature: {type: faces}            # puts at least one node on every face
preprocessing:
  patches: {type: uv, size: 4}      # every face is a plane, so few samples describe it
channel_masks:
  geometry: {keep: [position, normal, trim_mask, uv_spacing, face_size, link_dihedral, link_length, link_share]}
models:
  prior: {type: constant}
  uvnet: {type: uvnet, input: patches, masks: [geometry], layers: 4}
training: {steps: 3000, batch: 4}
splits:
  held_out: {type: holdout, by: subset, test: [test]}
metrics: [face_accuracy]
