"""The `report` command."""

from pathlib import Path
from typing import Annotated

import typer

import formrisk
from formrisk.cli.shared_options import BundleArgument
from formrisk.cli.terminal import print_message


def regenerate_report(
    bundle: BundleArgument,
    out: Annotated[
        Path | None, typer.Option(help="An HTML file, or its directory. Default: the bundle's report.html.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the page at --out.")] = False,
) -> None:
    """Regenerate a bundle's report from the bundle's files only. The run may be unfinished."""
    print_message(f"Report: {formrisk.write_report(bundle, out, overwrite=overwrite)}")
