"""Import OpenCascade lazily and disable its console output."""

from importlib import import_module

from formrisk.core.errors import FormriskError
from formrisk.core.messages import Message

# Debian and Fedora package names of each shared library that the wheel links against.
SYSTEM_PACKAGES = {"libGL": ("libgl1", "mesa-libGL"), "libX11": ("libx11-6", "libX11")}


def require_opencascade() -> None:
    """Load OpenCascade, or raise an error that names the packages to install. Call before importing OCP."""
    try:
        message_module = import_module("OCP.Message")
    except ImportError as error:
        raise FormriskError(_describe_import_error(error)) from None
    message_module.Message.DefaultMessenger_s().ChangePrinters().Clear()


def _describe_import_error(error: ImportError) -> Message:
    for library in SYSTEM_PACKAGES:
        if f"{library}.so" in str(error):
            debian, fedora = (" ".join(names) for names in zip(*SYSTEM_PACKAGES.values(), strict=True))
            return Message(
                "cad.missing_system_library", library=library, debian_packages=debian, fedora_packages=fedora
            )
    return Message("cad.import_failed", reason=error)
