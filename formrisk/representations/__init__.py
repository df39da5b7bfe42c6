"""Ways to sample a surface, each with a readout to the grid."""
