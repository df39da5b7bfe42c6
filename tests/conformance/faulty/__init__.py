"""Plugins with one deliberate contract violation each. Each module is named after its plugin kind."""

FAULTY_PLUGINS = []


def expect_check_failure(check, code, /, **parameters):
    """Register a class that must fail `check` with a message that has `code` and `parameters`."""

    def register_class(cls):
        FAULTY_PLUGINS.append((cls.__module__.rpartition(".")[2], cls, check, code, parameters))
        return cls

    return register_class
