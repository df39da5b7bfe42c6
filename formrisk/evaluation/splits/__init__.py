"""The built-in splits, and the kind of generalisation that each one measures."""
