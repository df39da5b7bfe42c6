"""Convert rasters to dense arrays, and interpolate between their cells."""

from itertools import product

import numpy as np

from formrisk.core.arrays import Array, Floats, Ints
from formrisk.core.records import record
from formrisk.core.samples import Raster, Readout, Samples
from formrisk.core.surface import Grid
from formrisk.geometry.geodesic import nearest_covered


@record
class RasterMaps:
    """The surface location of each pixel, voxel or UV cell. The leading axes have the raster's shape."""

    triangle: Ints  # of the design's surface; -1 on background
    xyz: Floats  # (..., 3) mm in the machine frame; NaN on background


@record
class Stencil:
    """The samples around each of n positions. Background cells have zero weight."""

    index: Ints  # (n, K)
    weight: Floats  # (n, K) not normalised


def paint(raster: Raster, values: Array, background: float) -> Array:
    """Return a dense array with `values` (one value or row per sample) and `background` elsewhere."""
    dense = np.full(raster.shape + values.shape[1:], background, values.dtype)
    dense[tuple(raster.cells.T)] = values
    return dense


def raster_maps(samples: Samples) -> RasterMaps:
    """Return the cell-to-triangle and cell-to-3D maps of an image, voxel or UV representation."""
    if samples.raster is None:
        raise ValueError("`samples.raster` is None; expected image, voxel or UV samples.")
    raster = samples.raster
    return RasterMaps(paint(raster, samples.locations.triangle, -1), paint(raster, samples.xyz, np.nan))


def linear_stencil(raster: Raster, layer: Ints, position: Floats) -> Stencil:
    """Return bilinear or trilinear weights at `position` (n, d) in the views or patches `layer` (n,).

    Positions are in cells: cell i spans i to i + 1, and has its centre at i + 0.5.
    """
    lower = np.floor(position - 0.5).astype(int)
    corner_offsets = np.array(list(product((0, 1), repeat=position.shape[1])))
    cells = np.clip(lower[:, None] + corner_offsets, 0, np.array(raster.shape[1:]) - 1)
    fraction = (position - 0.5 - lower)[:, None]
    weight = np.where(corner_offsets, fraction, 1 - fraction).prod(axis=2)
    cell_to_sample = paint(raster, np.arange(len(raster.cells), dtype=np.int32), -1)
    index = cell_to_sample[(layer[:, None], *np.moveaxis(cells, 2, 0))]
    return Stencil(np.maximum(index, 0), weight * (index >= 0))


def stencil_readout(grid: Grid, stencil: Stencil) -> Readout:
    """Return the readout for a `stencil` with one row per node. A node with zero weight is not covered."""
    total_weight = stencil.weight.sum(axis=1)
    covered = total_weight > 0
    source = nearest_covered(grid, covered)
    return Readout(stencil.index[source], stencil.weight[source] / total_weight[source, None], covered)
