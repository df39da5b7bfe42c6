"""The `table` dataset, which builds cases from a cases table."""
