"""Built-in targets, which convert a case's evidence to labels on the grid."""
