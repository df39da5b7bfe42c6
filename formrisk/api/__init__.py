"""The public plugin API: the base class of each plugin kind, with its records and errors.

`formrisk.api.geometry`, `.files`, `.physics` and `.networks` export the functions that the built-in plugins
use. Only `.networks` imports JAX, and OpenCascade is imported only when a CAD file is read.
"""

from formrisk.core.arrays import Array, Arrays, Bools, Floats, Ints, section
from formrisk.core.case import Case
from formrisk.core.channel_values import Channel, ChannelRole, ChannelValues
from formrisk.core.errors import ErrorCollector, FitError, InputError, Unusable, build_suggestion, suggest
from formrisk.core.evidence import Evidence, Grade, Registration, Status
from formrisk.core.examples import Example, Fold, Scored, Tensors
from formrisk.core.forming_response import FormingResponse
from formrisk.core.inputs import HeaterLayer, Inputs, PointField, Reading, Timing
from formrisk.core.labels import Label, Labels, Marks, Output, OutputKind, is_element_name, is_positive
from formrisk.core.lazy import LazySequence, select_lazily
from formrisk.core.messages import Message, Text, add_prefix, join_sentences, listed
from formrisk.core.output_names import SEED_SUFFIX, get_output_suffix, get_target_name
from formrisk.core.plugin_contracts import (
    Bagged,
    ChannelSet,
    Dataset,
    Estimator,
    Loss,
    Metric,
    Network,
    Representation,
    Split,
    Sweep,
    Target,
)
from formrisk.core.records import digest, record, seed_from
from formrisk.core.residual_contract import Acts, Given, Need, Predicted, Quantity, Residual
from formrisk.core.samples import SAMPLE_KINDS, Links, Raster, Readout, SampleKind, Samples, TensorLayout
from formrisk.core.settings import (
    MM_PER_UNIT,
    LengthUnit,
    Region,
    RegistrationSettings,
    Scanner,
    Settings,
    Vector,
)
from formrisk.core.surface import Design, Grid, Locations, Surface

__all__ = [
    "MM_PER_UNIT",
    "SAMPLE_KINDS",
    "SEED_SUFFIX",
    "Acts",
    "Array",
    "Arrays",
    "Bagged",
    "Bools",
    "Case",
    "Channel",
    "ChannelRole",
    "ChannelSet",
    "ChannelValues",
    "Dataset",
    "Design",
    "ErrorCollector",
    "Estimator",
    "Evidence",
    "Example",
    "FitError",
    "Floats",
    "Fold",
    "FormingResponse",
    "Given",
    "Grade",
    "Grid",
    "HeaterLayer",
    "InputError",
    "Inputs",
    "Ints",
    "Label",
    "Labels",
    "LazySequence",
    "LengthUnit",
    "Links",
    "Locations",
    "Loss",
    "Marks",
    "Message",
    "Metric",
    "Need",
    "Network",
    "Output",
    "OutputKind",
    "PointField",
    "Predicted",
    "Quantity",
    "Raster",
    "Reading",
    "Readout",
    "Region",
    "Registration",
    "RegistrationSettings",
    "Representation",
    "Residual",
    "SampleKind",
    "Samples",
    "Scanner",
    "Scored",
    "Settings",
    "Split",
    "Status",
    "Surface",
    "Sweep",
    "Target",
    "TensorLayout",
    "Tensors",
    "Text",
    "Timing",
    "Unusable",
    "Vector",
    "add_prefix",
    "build_suggestion",
    "digest",
    "get_output_suffix",
    "get_target_name",
    "is_element_name",
    "is_positive",
    "join_sentences",
    "listed",
    "record",
    "section",
    "seed_from",
    "select_lazily",
    "suggest",
]
