"""The names of a target's outputs.

The main output has the target's name, such as `defect`. Each further output adds a dot and a suffix, such as
`defect.thinning`. A target's name never contains a dot.
"""

SEED_SUFFIX = "seed"  # of the output with one node per mark; any other binary suffix is a defect type
_SEPARATOR = "."
_MASK_SUFFIX = "_mask"


def build_output_name(target: str, suffix: str) -> str:
    return f"{target}{_SEPARATOR}{suffix}" if suffix else target


def get_target_name(output: str) -> str:
    """Return the name of the target that `output` belongs to, which is also that of its main output."""
    return output.partition(_SEPARATOR)[0]


def get_output_suffix(output: str) -> str:
    """Return the part after the target's name, which is empty for a main output."""
    return output.partition(_SEPARATOR)[2]


def is_main_output(output: str) -> bool:
    return _SEPARATOR not in output


def build_mask_name(output: str) -> str:
    """Return the key of the output's mask in `targets/<case>.npz`."""
    return output + _MASK_SUFFIX


def is_mask_name(name: str) -> bool:
    return name.endswith(_MASK_SUFFIX)
