"""Fingerprints of the code in a job's cache key, by whole top-level package or distribution."""

import ast
import sys
import warnings
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from importlib.util import find_spec
from pathlib import Path

from formrisk.core.file_hashes import combine_hashes, file_sha256, find_source_files
from formrisk.core.records import digest, record
from formrisk.execution.cache.distributions import DistributionIndex
from formrisk.execution.cache.file_stats import FileStats, read_file_stat
from formrisk.execution.environment import get_platform_metadata, get_top_level_package

MISSING_SOURCE = ""
# The base classes of every record and plugin come from these, which every fingerprint covers.
_ALWAYS_COVERED_PACKAGES = sys.stdlib_module_names | {"formrisk", "pydantic", "__main__"}

_IMPORT_FUNCTIONS = {"import_module", "__import__"}
# Code that uses one of these can import a module whose name is not in an import statement.
_DYNAMIC_IMPORT_NAMES = _IMPORT_FUNCTIONS | {
    *("spec_from_file_location", "SourceFileLoader", "runpy", "pkgutil", "lazy_loader"),
    *("entry_points", "registry", "builtins"),
}
_COMPILED_SUFFIXES = (".so", ".pyd", ".pyc")


@record
class CodeFingerprint:
    versions: Mapping[str, str]  # of the platform and of each library
    source_hashes: Mapping[str, str]  # by top-level package

    @cached_property
    def sha256(self) -> str:
        return digest(sorted(self.versions.items()), sorted(self.source_hashes.items()))


@record
class Imports:
    packages: frozenset[str]  # top-level names, including those imported inside functions
    is_dynamic: bool  # whether the code can also import other packages


class SourcePackage:
    """A top-level package, hashed all at once: a worker may import any of its files at any time."""

    def __init__(self, name: str) -> None:
        self._paths = find_source_files(name)
        self.file_stats = {str(path): read_file_stat(path) for path in self._paths.values()}
        self.source_sha256 = combine_hashes({file: file_sha256(path) for file, path in self._paths.items()})

    @cached_property
    def imports(self) -> Imports:
        """The imports of all its files. A compiled file counts as a dynamic import."""
        paths = self._paths.values()
        by_file = [_parse_imports(path.read_bytes()) for path in paths if path.suffix == ".py"]
        is_compiled = any(path.suffix in _COMPILED_SUFFIXES for path in paths)
        return Imports(
            frozenset(package for imports in by_file for package in imports.packages),
            is_dynamic=is_compiled or any(imports.is_dynamic for imports in by_file),
        )


class Codebase:
    """The code of this environment. It reads each package once, so it must not outlive a run."""

    def __init__(self) -> None:
        self.packages: dict[str, SourcePackage] = {}
        self._distributions = DistributionIndex()
        self._packages_by_class: dict[type, set[str]] = {}
        self._snapshots: dict[frozenset[str], tuple[CodeFingerprint, FileStats]] = {}

    def get_package(self, name: str) -> SourcePackage:
        if name not in self.packages:
            self.packages[name] = SourcePackage(name)
        return self.packages[name]

    def find_third_party_packages(self, classes: Iterable[type]) -> tuple[str, ...]:
        """Return the packages other than formrisk that define `classes` or their base classes.

        A base class from a library is omitted, because the library's version covers it.
        """
        packages: set[str] = set()
        for cls in classes:
            if cls not in self._packages_by_class:
                bases = filter(
                    self._is_source_package, {get_top_level_package(base.__module__) for base in cls.__mro__}
                )
                self._packages_by_class[cls] = {get_top_level_package(cls.__module__), *bases}
            packages |= self._packages_by_class[cls]
        return tuple(sorted(packages - {"formrisk", "pydantic"}))

    def get_fingerprint(self, third_party_packages: Iterable[str] = ()) -> CodeFingerprint:
        return self._get_snapshot(frozenset(third_party_packages))[0]

    def get_file_stats(self, third_party_packages: Iterable[str]) -> FileStats:
        """Return the file stats of everything that the fingerprint was computed from."""
        return self._get_snapshot(frozenset(third_party_packages))[1]

    def _get_snapshot(self, third_party_packages: frozenset[str]) -> tuple[CodeFingerprint, FileStats]:
        if third_party_packages not in self._snapshots:
            self._snapshots[third_party_packages] = self._build_snapshot(third_party_packages)
        return self._snapshots[third_party_packages]

    def _build_snapshot(self, third_party_packages: frozenset[str]) -> tuple[CodeFingerprint, FileStats]:
        index = self._distributions
        sources = {"formrisk": self.get_package("formrisk"), **self._collect_sources(third_party_packages)}
        # A plugin may import a library that it does not declare, so all of them count.
        libraries = index.libraries if third_party_packages else index.formrisk_libraries
        versions = {f"platform.{name}": value for name, value in get_platform_metadata().items()}
        versions |= {name: library.exact_version for name, library in libraries.items()}
        source_hashes = dict.fromkeys(third_party_packages, MISSING_SOURCE)
        source_hashes |= {name: package.source_sha256 for name, package in sources.items()}
        stat_groups = [package.file_stats for package in sources.values()]
        stat_groups += [library.file_stats for library in libraries.values()]
        file_stats = {path: value for group in stat_groups for path, value in group.items()}
        return CodeFingerprint(versions, source_hashes), file_stats

    def _collect_sources(self, names: Iterable[str]) -> dict[str, SourcePackage]:
        """Return the packages in `names` and all that they import, except libraries and missing packages."""
        sources: dict[str, SourcePackage] = {}
        pending = {name for name in names if name in self.packages or find_spec(name)}
        while pending:
            name = pending.pop()
            package = sources[name] = self.get_package(name)
            imported = set(package.imports.packages)
            if package.imports.is_dynamic:
                imported |= {plugin_package for _, plugin_package in self._distributions.plugin_packages}
            pending |= set(filter(self._is_source_package, imported - sources.keys()))
        return sources

    def _is_source_package(self, name: str) -> bool:
        """Return whether no version covers `name`: a plugin, an editable install or a local module."""
        if name in _ALWAYS_COVERED_PACKAGES or not name.isidentifier():
            return False
        try:
            spec = find_spec(name)
        except ValueError:  # a module that was created in memory
            return False
        if spec is None or not (spec.submodule_search_locations or Path(str(spec.origin)).is_file()):
            return False
        return not self._distributions.is_library_package(name)


@lru_cache(maxsize=4096)  # keyed by content, so an entry is never stale
def _parse_imports(source: bytes) -> Imports:
    """Return the imports in `source`. Source that cannot be parsed counts as a dynamic import."""
    try:
        with warnings.catch_warnings(action="ignore"):  # the filter "error" would make them syntax errors
            nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return Imports(frozenset(), is_dynamic=True)
    return Imports(
        frozenset(get_top_level_package(module) for node in nodes for module in _get_imported_modules(node)),
        is_dynamic=any(map(_is_dynamic_import, nodes)),
    )


def _get_imported_modules(node: ast.AST) -> list[str]:
    """Return the modules that `node` imports by absolute name, in a statement or as a string literal."""
    match node:
        case ast.Import(names=aliases):
            return [alias.name for alias in aliases]
        case ast.ImportFrom(module=str(module), level=0):
            return [module]
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name in _IMPORT_FUNCTIONS:
            # The whole subtree, to include keyword arguments and the prefix of `f"package.{name}"`.
            constants = (child.value for child in ast.walk(node) if isinstance(child, ast.Constant))
            return [constant for constant in constants if isinstance(constant, str)]
    return []


def _is_dynamic_import(node: ast.AST) -> bool:
    match node:
        case ast.Name(id="exec" | "eval"):  # not as attributes: `model.eval()` imports nothing
            return True
        case (
            ast.Name(id=name)
            | ast.Attribute(attr=name)
            | ast.alias(name=name)
            | ast.ImportFrom(module=str(name))
            | ast.Constant(value=str(name))  # an argument of `getattr`
        ):
            return not _DYNAMIC_IMPORT_NAMES.isdisjoint(name.split("."))
    return False
