"""The `predict` and `optimize` commands."""

from pathlib import Path
from typing import Annotated, Any

import typer

import formrisk
from formrisk.cli.shared_options import BundleArgument, EncodingOption, JobsOption
from formrisk.cli.terminal import print_message, print_sections, show_progress_bars

_MAX_TERMINAL_ROWS = 8


def _build_option(panel: str, help_text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help_text, metavar=metavar, rich_help_panel=panel, show_default=False)


_MODEL_PANEL, _PART_PANEL, _SEARCH_PANEL = "Model selection", "Part and process inputs", "Search"
OutOption = Annotated[Path, typer.Option(metavar="DIR", help="A new or empty directory.", show_default=False)]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace an existing result at --out.")]
ExperimentOption = Annotated[
    str | None,
    _build_option(
        _MODEL_PANEL, "An experiment or model. Default: the one that the manifest declares for use."
    ),
]
TargetOption = Annotated[
    str | None, _build_option(_MODEL_PANEL, "The output to rank by, such as defect.thinning.")
]
SplitOption = Annotated[
    str | None, _build_option(_MODEL_PANEL, "The split whose fits are used. Default: the first split.")
]
FoldOption = Annotated[
    str | None, _build_option(_MODEL_PANEL, "Use one fold: its name, or a design or case that it held out.")
]
SeedOption = Annotated[int | None, _build_option(_MODEL_PANEL, "Use one training seed.")]
EnsembleOption = Annotated[
    bool,
    _build_option(_MODEL_PANEL, "Use the ensemble of fold fits, even if a final fit exists.", "--ensemble"),
]
DatasetOption = Annotated[
    str | None, _build_option(_PART_PANEL, "The dataset whose machine will make the part.")
]
RunsOption = Annotated[
    list[str] | None,
    _build_option(_PART_PANEL, "The run to select from a log that has several runs.", "--run"),
]
PoseOption = Annotated[
    str | None, _build_option(_PART_PANEL, "cad_to_machine: 16 numbers, or a file that contains them.")
]
CadUnitOption = Annotated[str | None, _build_option(_PART_PANEL, "The length unit of a mesh file.")]
InputFieldsOption = Annotated[
    Path | None,
    _build_option(
        _PART_PANEL, "Input fields that are available before forming, such as thickness.", metavar="FILE"
    ),
]
FixtureOption = Annotated[
    Path | None, _build_option(_PART_PANEL, "CAD of the clamps, in the machine frame.", metavar="FILE")
]
HeaterHistoryOption = Annotated[
    Path | None, _build_option(_PART_PANEL, "The time series of the heater zones.", metavar="FILE")
]
ConvertUnitsOption = Annotated[
    bool,
    _build_option(_PART_PANEL, "Convert process values to the units used in training.", "--convert-units"),
]
AcceptPlacementOption = Annotated[
    bool,
    _build_option(
        _PART_PANEL, "Accept a part that is not placed like the training parts.", "--accept-placement"
    ),
]
AllowMissingOption = Annotated[
    bool, _build_option(_PART_PANEL, "Treat a missing channel as an unknown value.", "--allow-missing")
]


def predict_risk(
    bundle: BundleArgument,
    cad: Annotated[
        list[Path],
        typer.Option(metavar="FILE", help="The part's CAD file. Repeat the option to compare revisions."),
    ],
    out: OutOption,
    process: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE",
            help="A sheet, a log or a directory of sheets. Repeat the option to compare recipes.",
        ),
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(help="The minimum risk in a hotspot. Default: half of the peak risk.")
    ] = None,
    remedies: Annotated[
        bool | None,
        typer.Option(
            "--remedies/--no-remedies",
            help="Simulate changes that could reduce the hotspots. Default: on for one or two scenarios.",
            show_default=False,
        ),
    ] = None,
    hotspots: Annotated[
        list[int] | None,
        typer.Option("--hotspot", metavar="RANK", help="A hotspot to find remedies for. Default: 1 to 3."),
    ] = None,
    overwrite: OverwriteOption = False,
    jobs: JobsOption = None,
    experiment: ExperimentOption = None,
    target: TargetOption = None,
    split: SplitOption = None,
    fold: FoldOption = None,
    seed: SeedOption = None,
    ensemble: EnsembleOption = False,
    dataset: DatasetOption = None,
    runs: RunsOption = None,
    pose: PoseOption = None,
    cad_unit: CadUnitOption = None,
    inputs: InputFieldsOption = None,
    fixture: FixtureOption = None,
    heater_history: HeaterHistoryOption = None,
    scan: Annotated[
        Path | None, _build_option(_PART_PANEL, "The part's scan, for an inspection model.", metavar="FILE")
    ] = None,
    encoding: EncodingOption = None,
    convert_units: ConvertUnitsOption = False,
    allow_missing: AllowMissingOption = False,
    accept_placement: AcceptPlacementOption = False,
) -> None:
    """Predict the risk map of a new design or new process conditions, and report its reliability."""
    options = _select_api_arguments(locals())
    from formrisk.inference.export import prediction_export, prediction_sections

    with show_progress_bars() as progress:
        predictions = formrisk.open_bundle(bundle).predict_many(**options, progress=progress)
    print_sections(prediction_sections.build_prediction_sections(predictions, _MAX_TERMINAL_ROWS))
    print_message("")
    for prediction in predictions if len(predictions) <= 2 else ():
        print_message(prediction_sections.format_headline(prediction), "bold")
    for warning in prediction_sections.collect_warnings(predictions):
        print_message(warning, "yellow")
    print_message(f"View: {out / prediction_export.PREDICTION_PAGE}")


def optimize_process(
    bundle: BundleArgument,
    cad: Annotated[Path, typer.Option(metavar="FILE", help="The part's CAD file.")],
    process: Annotated[str, typer.Option(metavar="FILE", help="The sheet with the initial recipe.")],
    bounds: Annotated[
        Path, typer.Option(metavar="FILE", help="Hard limits: a table of channel, min and max.")
    ],
    out: OutOption,
    overwrite: OverwriteOption = False,
    budget: Annotated[
        int | None,
        _build_option(_SEARCH_PANEL, "Number of recipes to evaluate with the model. Default: 200."),
    ] = None,
    caution: Annotated[
        float | None, _build_option(_SEARCH_PANEL, "Values above 1 give fewer and smaller changes.")
    ] = None,
    goal: Annotated[
        str | None, _build_option(_SEARCH_PANEL, "For a continuous target: lower, higher or zero.")
    ] = None,
    search_seed: Annotated[int | None, _build_option(_SEARCH_PANEL, "The random seed of the search.")] = None,
    experiment: ExperimentOption = None,
    target: TargetOption = None,
    split: SplitOption = None,
    fold: FoldOption = None,
    seed: SeedOption = None,
    ensemble: EnsembleOption = False,
    dataset: DatasetOption = None,
    runs: RunsOption = None,
    pose: PoseOption = None,
    cad_unit: CadUnitOption = None,
    inputs: InputFieldsOption = None,
    fixture: FixtureOption = None,
    heater_history: HeaterHistoryOption = None,
    encoding: EncodingOption = None,
    convert_units: ConvertUnitsOption = False,
    allow_missing: AllowMissingOption = False,
    accept_placement: AcceptPlacementOption = False,
) -> None:
    """Search for process conditions with a lower predicted risk.

    Advisory only: the result must not control production.
    """
    options = _select_api_arguments(locals())
    from formrisk.inference.export import prediction_sections
    from formrisk.inference.optimization import recipe_proposal

    with show_progress_bars() as progress:
        proposal = formrisk.open_bundle(bundle).optimize(**options, progress=progress)
    print_sections(proposal.build_sections(_MAX_TERMINAL_ROWS))
    print_message("")
    for prediction in proposal.predictions:
        print_message(prediction_sections.format_headline(prediction), "bold")
    for warning in proposal.warnings:
        print_message(warning, "yellow")
    if not proposal.no_gain:
        print_message(f"Proposal: {out / 'proposal.csv'}")
    print_message(f"View: {out / recipe_proposal.PROPOSAL_PAGE}")


def _select_api_arguments(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return the options that are set. Their names match the Python API, whose defaults apply to the rest."""
    return {name: value for name, value in parameters.items() if name != "bundle" and value is not None}
