"""The checks for each plugin kind. `suite` calls the `build_checks` function of the kind's module."""
