"""The `verify`, `reproduce` and `diff` commands."""

from pathlib import Path
from typing import Annotated

import typer

import formrisk
from formrisk.cli.shared_options import BundleArgument, JobsOption, JsonOption, print_json
from formrisk.cli.terminal import print_message, print_sections, show_progress_bars
from formrisk.core.messages import join_lines

InputsOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A directory that contains the raw files.")
]


def verify_bundle(
    bundle: BundleArgument,
    inputs: InputsOption = None,
    expect: Annotated[
        str | None, typer.Option(metavar="DIGEST", help="Fail unless the results have this digest.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Check a bundle's files, and recompute its labels, folds and scores."""
    from formrisk.audit.audit_sections import build_verification_sections, build_verification_summary

    verification = formrisk.verify(bundle, inputs=inputs, expect=expect)
    if as_json:
        print_json(verification.as_json())
    else:
        print_sections(build_verification_sections(verification))
        print_message(join_lines(["", *build_verification_summary(verification)]))
    raise typer.Exit(0 if verification.passed else 1)


def reproduce_bundle(
    bundle: BundleArgument,
    inputs: InputsOption = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save the new bundle in this directory.")
    ] = None,
    jobs: JobsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a bundle's manifest again from the raw files, without the cache, and compare the results."""
    from formrisk.audit.audit_sections import build_reproduction_sections, build_reproduction_summary

    with show_progress_bars() as progress:
        reproduction = formrisk.reproduce(bundle, inputs=inputs, out=out, jobs=jobs, progress=progress)
    if as_json:
        print_json(reproduction.as_json())
    else:
        print_sections(build_reproduction_sections(reproduction))
        print_message(join_lines(["", *build_reproduction_summary(reproduction)]))
    raise typer.Exit(0 if reproduction.identical else 1)


def diff_bundles(
    first_bundle: Annotated[Path, typer.Argument(metavar="A", help="A bundle.", show_default=False)],
    second_bundle: Annotated[
        Path, typer.Argument(metavar="B", help="The bundle to compare with A.", show_default=False)
    ],
    as_json: JsonOption = False,
) -> None:
    """Show what changed between two runs, and the paired differences of comparable scores."""
    from formrisk.audit.audit_sections import build_diff_sections, build_diff_summary

    bundle_diff = formrisk.diff(first_bundle, second_bundle)
    if as_json:
        print_json(bundle_diff.as_json())
    else:
        print_sections(build_diff_sections(bundle_diff))
        print_message(join_lines(["", *build_diff_summary(bundle_diff)]))
