"""The built-in metrics, and their application to the scored nodes of a case."""
