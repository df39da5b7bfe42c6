"""The commands that check data without training: `init`, `validate` and `inspect`."""
