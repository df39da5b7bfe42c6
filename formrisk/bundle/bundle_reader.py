"""Reads a bundle as data. No plugin or model is loaded, and no path may leave the bundle directory."""

import csv
import json
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tokenize import TokenError
from typing import TYPE_CHECKING, Any

import jsonschema
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from formrisk.bundle import file_names
from formrisk.bundle.bundle_writer import is_unfinished
from formrisk.bundle.cells import decode_cell
from formrisk.bundle.documents import FORMAT_VERSION, build_document_schema
from formrisk.core.arrays import Array
from formrisk.core.auxiliary_files import is_auxiliary_path
from formrisk.core.errors import InputError, build_suggestion
from formrisk.core.message_storage import MESSAGES_KEY, decode_document, decode_rows
from formrisk.core.messages import Message, Text
from formrisk.core.records import record

# Inference is a higher layer and loads the models, so the methods that predict import it when called.
if TYPE_CHECKING:
    from formrisk.inference.batch_prediction import Prediction
    from formrisk.inference.optimization.recipe_optimization import ProgressCallback, RecipeProposal

MAX_FILE_BYTES = 2**31  # applies to both the stored and the uncompressed size of a file

_CORRUPT_FILE_ERRORS = (
    *(OSError, EOFError, LookupError, ValueError, TypeError, RuntimeError, MemoryError, OverflowError),
    *(csv.Error, zipfile.BadZipFile, zlib.error, TokenError, SafetensorError),
)
_RECORDS_WITH_REASON = ("fits", "final_fits", "exclusions")  # keys of provenance.json


@record
class Bundle:
    """The results of a run. Methods identify cases, designs and experiments by name, not by path id.

    Reading a missing or corrupt file raises `InputError`.
    """

    directory: Path
    index: dict[str, Any]
    provenance: dict[str, Any]

    @property
    def is_finished(self) -> bool:
        return not is_unfinished(self.directory)

    @property
    def failure_count(self) -> int:
        """The number of failed fits, checks and representations. Skipped fits are not counted."""
        has_robustness = self.has_file("robustness_summary.csv")
        robustness_rows = self.table("robustness_summary.csv") if has_robustness else []
        failed_perturbations = {
            (row["split"], row["experiment"], row["change"], row["amount"])
            for row in robustness_rows
            if row["finding"] == "failed" or (row["change"] == "relabel" and row["finding"] != "unchanged")
        }
        check_rows = [*self.table("model_checks.csv"), *self.table("quality.csv")]
        failed_fit_count = sum(fit["state"] == "failed" for fit in self.fits)
        return failed_fit_count + len(failed_perturbations) + sum(bool(row["error"]) for row in check_rows)

    @property
    def fits(self) -> list[dict[str, Any]]:
        """The fold fit records, followed by the final fit records. A `reason` may be a `Message`."""
        provenance = self.read_provenance()
        return [*provenance["fits"], *provenance.get("final_fits", ())]

    def read_provenance(self) -> dict[str, Any]:
        """Return `provenance` with its messages restored. The result is cached: do not modify it."""
        return self._decoded_provenance

    @cached_property
    def _decoded_provenance(self) -> dict[str, Any]:
        with _translate_read_errors(self.directory, "provenance.json"):
            decoded = _decode_messages(decode_document, self.provenance)
            for entry in self.provenance.get(MESSAGES_KEY, ()):
                path = entry["path"]
                if path != ["tuning"] and not (path[0] in _RECORDS_WITH_REASON and path[2:] == ["reason"]):
                    raise ValueError(Message("bundle.unexpected_message_path", path=json.dumps(path)))
            return dict(decoded)

    def has_file(self, name: str) -> bool:
        return (
            is_safe_relative_path(name) and not is_auxiliary_path(name) and (self.directory / name).is_file()
        )

    def find_files(self, pattern: str) -> list[str]:
        """Return the sorted names that match the glob `pattern`, except those of auxiliary files."""
        names = (path.relative_to(self.directory).as_posix() for path in sorted(self.directory.glob(pattern)))
        return [name for name in names if not is_auxiliary_path(name)]

    def get_path(self, name: str) -> Path:
        """Return the path of a regular file in the bundle. Use it for every `name` read from the bundle."""
        return _resolve_bundle_file(self.directory, name)

    def read_text(self, name: str) -> str:
        with _translate_read_errors(self.directory, name) as path:
            return path.read_bytes().decode()

    def read_json(self, name: str) -> Any:
        return _read_json(self.directory, name)

    def read_document(self, name: str) -> Any:
        """Return a JSON file with its messages restored. `read_json` returns their stored English text."""
        with _translate_read_errors(self.directory, name):
            return _decode_messages(decode_document, self.read_json(name))

    def read_rows(self, name: str) -> list[dict[str, Any]]:
        """Return a CSV file's rows with their messages restored. `table` returns every cell as text."""
        with _translate_read_errors(self.directory, name):
            return list(_decode_messages(decode_rows, self.table(name)))

    def table(self, name: str) -> list[dict[str, str]]:
        """Return the rows of a CSV file, such as scores.csv, with every cell as text."""
        with (
            _translate_read_errors(self.directory, name) as path,
            path.open(encoding="utf-8-sig", newline="") as file,
        ):
            lines = filter(None, csv.reader(file))
            header = list(map(decode_cell, next(lines, ())))
            if len(set(header)) < len(header):
                raise ValueError(Message("bundle.duplicate_column"))
            return [dict(zip(header, map(decode_cell, cells), strict=True)) for cells in lines]

    def read_arrays(self, name: str) -> dict[str, Array]:
        """Return the arrays of an npz file by name."""
        with _translate_read_errors(self.directory, name) as path, zipfile.ZipFile(path) as archive:
            members, arrays = archive.infolist(), {}
            if sum(member.file_size for member in members) > MAX_FILE_BYTES:
                raise ValueError(Message("bundle.uncompressed_size_exceeded", limit=MAX_FILE_BYTES))
            for member in members:
                with archive.open(member) as file:
                    arrays[member.filename.removesuffix(".npy")] = np.lib.format.read_array(file)
            if len(arrays) < len(members):
                raise ValueError(Message("bundle.duplicate_array"))
            return arrays

    def read_weights(self, name: str) -> tuple[dict[str, Array], Any]:
        """Return the arrays of a weights file and the description stored in its metadata."""
        with (
            _translate_read_errors(self.directory, name) as path,
            safetensors.safe_open(path, "numpy") as file,
        ):
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (not a mapping)
            description = json.loads((file.metadata() or {}).get("formrisk", ""))
            return arrays, _decode_messages(decode_document, description)

    def grid(self, design: str) -> dict[str, Array]:
        return self.read_arrays(file_names.get_grid_file(self.get_path_id("designs", design)))

    def targets(self, case: str) -> dict[str, Array]:
        return self._read_result_arrays(file_names.get_targets_file(self.get_path_id("cases", case)))

    def prediction(self, split: str, experiment: str, case: str, seed: int = 0) -> dict[str, Array]:
        return self._read_result_arrays(self.get_prediction_file(split, experiment, case, seed))

    def get_prediction_file(self, split: str, experiment: str, case: str, seed: int = 0) -> str:
        split_id = self.get_path_id("splits", split)
        experiment_id = self.get_path_id("experiments", experiment)
        return file_names.get_prediction_file(split_id, experiment_id, seed, self.get_path_id("cases", case))

    def get_path_id(self, kind: str, name: str) -> str:
        if name not in self.index[kind]:
            suggestion = build_suggestion(name, self.index[kind])
            raise InputError(
                Message(
                    "bundle.unknown_name",
                    name=name,
                    kind=kind,
                    directory=self.directory,
                    suggestion=suggestion,
                )
            )
        return str(self.index[kind][name])

    def predict(
        self,
        cad: Path | str,
        process: Path | str | None = None,
        out: Path | str | None = None,
        **options: Any,
    ) -> "Prediction":
        """Predict the risk map of one part for one recipe. `options` are as for `predict_many`."""
        from formrisk.inference.batch_prediction import predict_scenarios

        process_paths = [] if process is None else [process]
        return predict_scenarios(self, [cad], process_paths, out, True, **options)[0]

    def predict_many(
        self,
        cad: Path | str | Sequence[Path | str],
        process: Path | str | Sequence[Path | str] = (),
        out: Path | str | None = None,
        **options: Any,
    ) -> "list[Prediction]":
        """Predict every combination of a part in `cad` and a recipe in `process`.

        A recipe is a process sheet, a sheet in a directory, or a run in a log. `options` are `overwrite`,
        `jobs`, `progress`, `remedies`, `hotspots` and the fields of `PredictionOptions`.
        """
        from formrisk.inference.batch_prediction import predict_scenarios

        cad_paths, process_paths = (
            [files] if isinstance(files, str | Path) else files for files in (cad, process)
        )
        return predict_scenarios(self, cad_paths, process_paths, out, False, **options)

    def optimize(
        self,
        cad: Path | str,
        process: Path | str,
        bounds: Path | str,
        out: Path | str | None = None,
        *,
        budget: int = 200,
        search_seed: int = 0,
        caution: float = 1.0,
        goal: str | None = None,
        overwrite: bool = False,
        progress: "ProgressCallback | None" = None,
        **options: Any,
    ) -> "RecipeProposal":
        """Search within `bounds` for a recipe with a lower predicted risk. The result is advisory."""
        from formrisk.inference.optimization.recipe_optimization import SearchOptions, optimize_recipe

        search_options = SearchOptions(budget, search_seed, caution, goal)
        return optimize_recipe(self, cad, process, bounds, out, search_options, options, progress, overwrite)

    def _read_result_arrays(self, name: str) -> dict[str, Array]:
        if not self.has_file(name):
            raise InputError(Message("bundle.missing_results", directory=self.directory, name=name))
        return self.read_arrays(name)


def open_bundle(directory: Path | str) -> Bundle:
    """Open a bundle, and validate its index and provenance against their schemas."""
    directory = Path(directory)
    documents = {name: _read_json(directory, f"{name}.json") for name in ("index", "provenance")}
    for name, document in documents.items():
        version = document.get("format_version") if isinstance(document, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(Message("bundle.unsupported_format", directory=directory, version=version))
        errors = jsonschema.Draft202012Validator(build_document_schema(name)).iter_errors(document)
        if error := jsonschema.exceptions.best_match(errors):
            raise InputError(
                Message(
                    "bundle.schema_violation",
                    path=directory / f"{name}.json",
                    json_path=error.json_path,
                    cause=error.message[:200],
                )
            )
    return Bundle(directory, documents["index"], documents["provenance"])


def is_safe_relative_path(name: str) -> bool:
    """Return whether the slash-separated path `name` stays inside its directory on every platform."""
    return not set(name) & set("\\:\0") and all(part not in ("", ".", "..") for part in name.split("/"))


def _resolve_bundle_file(directory: Path, name: str) -> Path:
    if not is_safe_relative_path(name):
        raise InputError(Message("bundle.path_outside_bundle", directory=directory, name=name))
    # `verify` skips auxiliary files, so no reader may use one. Windows strips trailing dots and spaces.
    if is_auxiliary_path("/".join(part.rstrip(". ") for part in name.split("/"))):
        raise InputError(Message("bundle.auxiliary_file", directory=directory, name=name))
    path = directory
    for part in name.split("/"):
        path = path / part
        try:
            file_stat = path.lstat()
        except (OSError, ValueError) as error:
            raise InputError(
                Message("bundle.missing_file", path=directory / name, directory=directory)
            ) from error
        if stat.S_ISLNK(file_stat.st_mode):
            raise InputError(Message("bundle.symbolic_link", path=path))
    if not stat.S_ISREG(file_stat.st_mode):
        raise InputError(Message("bundle.not_a_regular_file", path=path, directory=directory))
    if file_stat.st_size > MAX_FILE_BYTES:
        raise InputError(Message("bundle.file_too_large", path=path, limit=MAX_FILE_BYTES))
    return path


@contextmanager
def _translate_read_errors(directory: Path, name: str) -> Iterator[Path]:
    try:
        yield _resolve_bundle_file(directory, name)
    except _CORRUPT_FILE_ERRORS as error:
        cause = get_error_cause(error)
        raise InputError(
            Message("bundle.corrupt_file", path=directory / name, cause=cause, directory=directory)
        ) from error


def get_error_cause(error: Exception) -> Text:
    """Return the message that `error` was raised with, or the start of a library's error text."""
    if error.args and isinstance(error.args[0], Message):
        return error.args[0]
    return str(error)[:120] or type(error).__name__


def _decode_messages(decode: Callable[[Any], Any], stored: Any) -> Any:
    try:
        return decode(stored)
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(Message("bundle.invalid_message", cause=repr(error)[:120])) from error


def _read_json(directory: Path, name: str) -> Any:
    with _translate_read_errors(directory, name) as path:
        return json.loads(path.read_bytes())
