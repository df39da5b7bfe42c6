# A simulated vacuum-forming plant. The scores test the software; they do not measure accuracy in a real plant.
version: 1
name: demo
datasets:
  plant:
    type: table
    path: cases.csv                 # one row for each production run
    evidence: synthetic             # labels every score as synthetic
    post_process: [Thinnest wall]   # measured after forming, so excluded from model inputs
    heaters: {upper: "Upper heater {zone}", lower: "Lower heater {zone}", zones: 17, footprints: heaters.csv}
    forming:                        # simulates each run, so that the default model can calibrate the simulation
      material: abs
      conditions: {sheet_thickness: Sheet thickness, heating_time: Heating time, pressure: Vacuum}
      # With the defaults, the sheet reaches only 114 °C. A data sheet's specific heat and a closed oven give 142 °C.
      constants: {specific_heat_j_kg_k: 1350, convection_w_m2_k: 3}
      nodes: 2500                   # a quarter of the default, for speed
grid: {nodes: 4000}                 # every model is scored on these nodes
targets:
  defect: {type: annotations, frame: scan, radius_mm: 18}   # labels the surface within 18 mm of each point
splits:
  new_design: {type: leave_one_out, by: design}
  new_family: {type: leave_one_out, by: family}   # tests on a shape family that is not in training
# With no `models`, formrisk trains the default model and its baselines. To compare others, list them:
# models:
#   prior: {type: constant}
#   default: {type: default}
#   gnn: {type: meshgraphnet, width: 32, layers: 3}
