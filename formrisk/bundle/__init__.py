"""Writing and reading result bundles."""
