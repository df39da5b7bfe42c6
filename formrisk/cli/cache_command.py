"""The `formrisk cache` commands."""

from typing import Annotated

import typer
from rich.filesize import decimal

import formrisk
from formrisk.cli.shared_options import JsonOption, print_json
from formrisk.cli.terminal import print_message, print_sections
from formrisk.report.sections.section import Section

cache_app = typer.Typer(help="Show or prune the cache of computed results.", invoke_without_command=True)


@cache_app.callback()
def _show_by_default(context: typer.Context, as_json: JsonOption = False) -> None:
    if context.invoked_subcommand is None:
        show_cache(as_json)


@cache_app.command("show")
def show_cache(as_json: JsonOption = False) -> None:
    """Show the location and contents of the cache. This is the default subcommand."""
    usage = formrisk.cache_usage()
    if as_json:
        return print_json(usage)
    print_message(
        f"{usage['folder']} contains {decimal(usage['bytes'])}.{' A run is using it.' * usage['in_use']}"
    )
    rows = [
        [
            kind,
            f"{category_usage['files']:,}",
            decimal(category_usage["bytes"]),
            category_usage["least_recent_use"][:10],
        ]
        for kind, category_usage in usage["holds"].items()
        if category_usage["files"]
    ]
    print_sections([Section("Contents", ["kind", "files", "size", "oldest access"], rows)])


@cache_app.command("prune")
def prune_cache(
    older_than: Annotated[
        str | None,
        typer.Option(metavar="AGE", help="Delete entries that were last used before this age, such as 30d."),
    ] = None,
    max_size: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE",
            help="Delete the least recently used entries until the cache fits this size, such as 5GB.",
        ),
    ] = None,
    delete_all: Annotated[bool, typer.Option("--all", help="Delete all cache entries.")] = False,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run",
            help="Report the number and size of the files that would be deleted, without deleting them.",
        ),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Delete cache entries. Bundles are not affected, and later runs recompute the entries that they need."""
    result = formrisk.prune_cache(
        older_than=older_than, max_size=max_size, everything=delete_all, dry_run=dry_run
    )
    if as_json:
        return print_json(result)
    file_count_text = "1 file" if result["files"] == 1 else f"{result['files']:,} files"
    print_message(
        f"{'Would delete' if dry_run else 'Deleted'} {file_count_text}, {decimal(result['bytes'])}."
    )
    if result["spared"]:
        print_message(f"Files kept because a run is using them: {result['spared']:,}.")
