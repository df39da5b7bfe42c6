"""Copies the source of unreleased plugins into a bundle, because a later edit would make it unrecoverable."""

from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

from formrisk.bundle.bundle_reader import is_safe_relative_path
from formrisk.bundle.bundle_writer import BundleWriter
from formrisk.bundle.source_listings import SourceListing, get_source_path, write_source_listing
from formrisk.core.file_hashes import file_sha256, find_source_files
from formrisk.core.registry import PluginOrigin
from formrisk.execution.environment import get_top_level_package


def write_plugin_sources(writer: BundleWriter, origins: Iterable[PluginOrigin]) -> None:
    """Write each package's file hashes to source/<package>.json, and copy its Python files as .txt.

    Other files are not copied, because they may be large or private.
    """
    distributions = {get_top_level_package(origin.module): origin.distribution for origin in origins}
    for package, distribution_name in sorted(distributions.items()):
        files = {} if package == "formrisk" else find_source_files(package)
        if not files or _is_installed_copy(distribution_name, files.values()):
            continue
        copied_files = []
        for relative_path, path in files.items():
            if path.suffix == ".py" and is_safe_relative_path(get_source_path(package, relative_path)):
                with suppress(UnicodeDecodeError):
                    writer.write_text(get_source_path(package, relative_path), path.read_bytes().decode())
                    copied_files.append(relative_path)
        hashes = {relative_path: file_sha256(path) for relative_path, path in files.items()}
        write_source_listing(writer, SourceListing(package, distribution_name, hashes, copied_files))


def _is_installed_copy(distribution_name: str, paths: Iterable[Path]) -> bool:
    """Return whether an installer wrote any of `paths`. This is false for an editable install."""
    try:
        metadata = distribution(distribution_name)
    except (PackageNotFoundError, ValueError):
        return False
    # An egg-info's file list is that of the working copy, so only a RECORD file is reliable.
    installed_files = metadata.files if metadata.read_text("RECORD") else None
    return not {Path(str(file.locate())) for file in installed_files or ()}.isdisjoint(paths)
