import numpy as np
import pytest

from formrisk.core.channel_values import Channel, ChannelMask, ChannelValues
from formrisk.pipeline.export import display_jobs
from formrisk.pipeline.export.display_jobs import MISSING_LEVEL, MaskedCases, PackSamplesJob
from formrisk.pipeline.stages.sampling import SamplingResult
from formrisk.representations.image import Image
from formrisk.representations.points import Points
from tests.support import shapes

HEIGHT_CHANNEL, HEAT_CHANNEL = Channel("height", "mm", "position"), Channel("heat", "°C", "heater")


def pack_cases(representation):
    """Pack three cases of one design, with a shared channel and a per-case channel that the last lacks."""
    samples = representation.sample(shapes.build_shape_design("tray"))
    x, z = samples.xyz[:, :1], samples.xyz[:, 2:]
    cache = {
        "samples": SamplingResult(samples, 0),
        "shape": ChannelValues.of([HEIGHT_CHANNEL], z),
        "hot": ChannelValues.of([HEAT_CHANNEL], 300 + x, x > 50),
        "cold": ChannelValues.of([HEAT_CHANNEL], 100 - x),
        "none": ChannelValues.unknown([HEAT_CHANNEL], len(samples)),
    }
    cases = tuple(("shape", heat_key) for heat_key in ("hot", "cold", "none"))
    masks = {"all": ChannelMask(keep=("position", "heater")), "shape": ChannelMask(keep=("position",))}
    job = PackSamplesJob(
        "samples", representation, {name: MaskedCases(mask, cases) for name, mask in masks.items()}, ""
    )
    return samples, job.run(cache)


def dequantize_column(result, row):
    levels, (low, high) = result.arrays["levels"][row], result.arrays["ranges"][row]
    return np.where(levels == MISSING_LEVEL, np.nan, low + (high - low) * levels / (MISSING_LEVEL - 1))


def test_columns_are_masked_deduplicated_and_quantized():
    samples, result = pack_cases(Points(size=300))
    assert result.tensors["all"].columns.tolist() == [[0, 1], [0, 2], [0, -1]]
    assert result.tensors["shape"].channels == (HEIGHT_CHANNEL,)
    assert result.tensors["shape"].columns.tolist() == [[0]] * 3
    x = samples.xyz[:, 0]
    np.testing.assert_allclose(
        dequantize_column(result, 1), np.where(x > 50, 300 + x, np.nan), atol=np.ptp(x) / MISSING_LEVEL
    )


@pytest.mark.parametrize("representation", [Points(size=300), Image(size=24)])
def test_large_tensor_is_subsampled_for_display(representation, monkeypatch):
    monkeypatch.setattr(display_jobs, "MAX_DISPLAYED_SAMPLES", 120)
    samples, result = pack_cases(representation)
    assert result.metadata["samples"] == len(samples) > 2 * result.metadata["shown"]
    np.testing.assert_allclose(dequantize_column(result, 0), result.arrays["xyz"][:, 2], atol=1e-3)
    if samples.raster:
        assert len(np.unique(result.arrays["cells"], axis=0)) == result.metadata["shown"]
        assert result.arrays["cells"][:, 1:].max() < 24 / result.metadata["stride"]


def test_display_catalogue_references_the_tensor_of_each_case(baseline_bundle):
    catalogue = baseline_bundle.read_json("display/catalogue.json")
    sampling = catalogue["samplings"]["mesh-120"]
    assert len(set(sampling["samples"].values())) == 3, "one for each design"
    tensor = sampling["masks"]["all"]
    arrays = baseline_bundle.read_arrays(f"display/samples/{sampling['samples']['b1']}.npz")
    row = tensor["columns"]["b1"][[channel["name"] for channel in tensor["channels"]].index("x")]
    assert np.corrcoef(arrays["levels"][row], arrays["xyz"][:, 0])[0, 1] == pytest.approx(1)
    assert catalogue["process"]["all"]["values"] == [["dwell", "oven"]]
