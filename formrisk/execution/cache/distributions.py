"""The installed distributions: their versions, their requirements and the packages that they install."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from formrisk.core.records import digest
from formrisk.execution.cache.file_stats import read_file_stat

_EXTRA_PATTERN = re.compile(r"""extra\s*==\s*["']([^"']+)""")
# Extras for a library's development, for display or for remote storage do not affect results.
_IGNORED_EXTRAS_PATTERN = re.compile(
    r"test|dev|doc|lint|bench|example|build|maint|quality|^all$"
    r"|plot|output|html|clipboard|jupyter|kaleido|i18n|format|aws|gcp|fss|sql"
)
# The extras of safetensors are adapters for the frameworks that call it, such as a plugin's PyTorch.
_ADAPTER_DISTRIBUTION = "safetensors"


def normalize_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


class InstalledDistribution:
    def __init__(self, distribution: metadata.Distribution) -> None:
        self._distribution = distribution
        fields = distribution.metadata
        self.name = normalize_name(fields["Name"] or "")
        self.version: str = fields["Version"]
        self._requirements: list[str] = fields.get_all("Requires-Dist") or distribution.requires or []
        # An upgrade deletes the metadata directory, so workers detect it from this file stat.
        self._metadata_path: Path | None = getattr(distribution, "_path", None)
        path = self._metadata_path
        self.file_stats = {str(path): read_file_stat(path)} if isinstance(path, Path) else {}

    @cached_property
    def exact_version(self) -> str:
        """The version, with a hash of the files if it was installed from a directory or a repository."""
        if self._distribution.read_text("direct_url.json") is None:
            return self.version
        lines = (self._distribution.read_text("RECORD") or "").splitlines()
        portable_lines = [
            line for line in lines if not re.match(r"\.\./|.*(\.dist-info/|\.pyc,|\.pth,)", line)
        ]
        return f"{self.version} ({digest(sorted(portable_lines))[:16]})"

    def iter_requirements(self, include_extras: bool = False) -> Iterator[str]:
        include_extras &= self.name != _ADAPTER_DISTRIBUTION
        for line in self._requirements:
            extra = _EXTRA_PATTERN.search(line)
            if not extra or (include_extras and not _IGNORED_EXTRAS_PATTERN.search(extra[1])):
                yield re.split(r"[^\w.-]", line)[0]

    def has_installed(self, package: str, location: Path) -> bool:
        """Return whether an installer put the top-level `package` at `location` for this distribution."""
        if location.parent != self._root:
            return False
        return bool(re.search(rf"\n{re.escape(package)}(/|\.py,|\.[^/\n]*(so|pyd),|\r?\n)", self._file_list))

    @cached_property
    def _root(self) -> Path:
        return Path(str(self._distribution.locate_file(""))).absolute()

    @cached_property
    def _file_list(self) -> str:
        """The installed files as text. `metadata.packages_distributions` parses every line, which is slow."""
        # setuptools also writes an egg-info into a working copy, whose files can change at any time.
        if str(self._metadata_path).endswith(".egg-info") and not self._root.name.endswith("-packages"):
            return ""
        read_text = self._distribution.read_text
        return f"\n{read_text('RECORD') or read_text('top_level.txt') or ''}\n"


class DistributionIndex:
    """Reads each distribution once, so it must not outlive a run."""

    def __init__(self) -> None:
        self._by_name: dict[str, InstalledDistribution | None] = {}

    def find_distribution(self, name: str) -> InstalledDistribution | None:
        if (name := normalize_name(name)) not in self._by_name:
            try:
                self._by_name[name] = InstalledDistribution(metadata.distribution(name))
            except metadata.PackageNotFoundError:  # optional, or required only on another platform
                self._by_name[name] = None
        return self._by_name[name]

    def resolve_requirements(self, names: Iterable[str]) -> dict[str, InstalledDistribution]:
        """Return the installed distributions among `names` and their transitive requirements."""
        resolved: dict[str, InstalledDistribution] = {}
        pending = list(names)
        while pending:
            name = normalize_name(pending.pop())
            if name not in resolved and (distribution := self.find_distribution(name)):
                resolved[name] = distribution
                pending += [*distribution.iter_requirements(), *(self.jax_plugins if name == "jax" else ())]
        return dict(sorted(resolved.items()))

    def is_library_package(self, package: str) -> bool:
        """Return whether the top-level `package` is an installed copy that belongs to `libraries`."""
        spec = find_spec(package)
        locations = (spec.submodule_search_locations or [str(spec.origin)]) if spec else []
        return bool(locations) and all(
            any(library.has_installed(package, path) for library in self.libraries.values())
            for path in (Path(location).absolute() for location in locations)
        )

    @cached_property
    def formrisk_libraries(self) -> dict[str, InstalledDistribution]:
        """formrisk's transitive requirements, and the installed optional dependencies of its direct ones."""
        formrisk = self.find_distribution("formrisk")
        required = filter(None, map(self.find_distribution, formrisk.iter_requirements() if formrisk else ()))
        return self.resolve_requirements(
            name for library in required for name in (library.name, *library.iter_requirements(True))
        )

    @cached_property
    def libraries(self) -> dict[str, InstalledDistribution]:
        """Every installed distribution that registers no formrisk plugin."""
        libraries = dict(self.formrisk_libraries)
        plugin_distributions = {name for name, _ in self.plugin_packages}
        for distribution in metadata.distributions():
            # Importing setuptools appends its vendored distributions to `sys.path`.
            if Path(str(distribution.locate_file(""))).name != "_vendor":
                library = InstalledDistribution(distribution)
                if library.name and library.name not in plugin_distributions:
                    libraries.setdefault(library.name, library)
        return libraries

    @cached_property
    def plugin_packages(self) -> set[tuple[str, str]]:
        """The distribution name and the top-level package of each plugin, built-in ones included."""
        entry_points = metadata.entry_points()
        return {
            (normalize_name(entry.dist.name), entry.module.partition(".")[0])
            for group in entry_points.groups
            if group.startswith("formrisk.")
            for entry in entry_points.select(group=group)
            if entry.dist
        }

    @cached_property
    def jax_plugins(self) -> list[str]:
        """The accelerator plugins, which JAX loads without requiring them."""
        return [entry.dist.name for entry in metadata.entry_points(group="jax_plugins") if entry.dist]
