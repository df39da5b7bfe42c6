"""Small examples of every sample kind, built from formulas."""

from dataclasses import replace

import jax
import numpy as np
import trimesh

from formrisk.core.channel_values import ChannelValues
from formrisk.core.examples import Example
from formrisk.core.samples import Links, Raster, Readout, Samples
from formrisk.core.surface import Locations


def build_samples_at(xyz, *, area=None, pairs=None, faces=None, raster=None):
    """Build samples that are also the grid nodes. `pairs` lists each edge once."""
    count = len(xyz)
    links = None
    if pairs is not None:
        pairs = np.reshape(pairs, (-1, 2)).astype(int)
        edges = np.concatenate([pairs, pairs[:, ::-1]])
        links = Links(edges, ChannelValues.unknown((), len(edges)), faces)
    return Samples(
        Locations(np.zeros(count, int), np.full((count, 3), 1 / 3)),
        np.asarray(xyz, float),
        np.ones(count) if area is None else area,
        Readout(np.arange(count)[:, None], np.ones((count, 1)), np.ones(count, bool)),
        links,
        raster,
    )


def build_mesh_samples(vertices, faces):
    mesh = trimesh.Trimesh(vertices, faces, process=False)
    area = np.bincount(np.ravel(faces), np.repeat(mesh.area_faces / 3, 3), len(vertices))
    return build_samples_at(vertices, area=area, pairs=mesh.edges_unique, faces=np.asarray(faces))


def build_sphere(subdivisions, radius=40.0):
    mesh = trimesh.creation.icosphere(subdivisions, radius)
    return build_mesh_samples(np.asarray(mesh.vertices), np.asarray(mesh.faces))


def build_sheet(side, bump=0.0):
    """Build a square of `side` x `side` nodes, 1 mm apart."""
    index = np.arange(side * side).reshape(side, side)
    x, y = np.divmod(index.ravel(), side)
    a, b, c, d = (part.ravel() for part in (index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]))
    faces = np.concatenate([np.column_stack([a, b, c]), np.column_stack([a, c, d])])
    return build_mesh_samples(np.column_stack([x, y, bump * np.sin(x) * np.cos(y)]), faces)


def build_degenerate_graph(side=5):
    """Build two sheets with an isolated node, a zero-length edge, and a zero-area node and triangle."""
    sheet, count = build_sheet(side, bump=0.5), side * side
    faces = np.concatenate([sheet.links.faces, sheet.links.faces + count, [[0, 1, 2 * count + 1]]])
    xyz = np.concatenate([sheet.xyz, 0.7 * sheet.xyz + [0, 0, 3], [[9, 9, 9]], sheet.xyz[:1]])
    return build_mesh_samples(xyz, faces)


def build_raster_samples(shape, *, filled=0.6, linked=False, seed=0):
    cells = np.argwhere(np.random.default_rng(seed).random(shape) < filled)
    patch_indices = np.arange(shape[0] - 2)  # The last patch has no neighbour.
    pairs = np.column_stack([patch_indices, patch_indices + 1]) if linked else None
    return build_samples_at(cells[:, -3:], pairs=pairs, raster=Raster(shape, cells))


def build_samples_of_kind(kind, side=5):
    return {
        "graph": lambda: build_degenerate_graph(side),
        "points": lambda: replace(build_degenerate_graph(side), links=None),
        "raster2d": lambda: build_raster_samples((2, side + 1, side + 2)),
        "raster3d": lambda: build_raster_samples((1, side, side + 1, 3)),
        "patches": lambda: build_raster_samples((side, 4, 4), linked=True),
    }[kind]()


def build_example(model, samples, *, features=5, edge_features=3, process=6, seed=0):
    """Build random inputs, in which the first sample and the first edge are all zeros (missing)."""
    rng = np.random.default_rng(seed)
    sample_features = rng.normal(size=(len(samples), features)).astype(np.float32)
    shape = (len(samples.links.edges), edge_features) if samples.links else (0, 0)
    edge_values = rng.normal(size=shape).astype(np.float32)
    sample_features[:1] = edge_values[:1] = 0
    values = rng.normal(size=process).astype(np.float32)
    return Example(samples, model.prepare(samples), sample_features, edge_values, values)


def permute_example(model, example, order):
    """Return `example` with sample `order[i]` at index i."""
    samples, inverse_order = example.samples, np.argsort(order)
    links, raster = samples.links, samples.raster
    if raster:
        raster = replace(raster, cells=raster.cells[order])
    elif links:
        links = replace(links, edges=inverse_order[links.edges], faces=inverse_order[links.faces])
    permuted = replace(samples, xyz=samples.xyz[order], area=samples.area[order], links=links, raster=raster)
    return replace(
        example, samples=permuted, operators=model.prepare(permuted), features=example.features[order]
    )


def build_random_weights(module, *inputs):
    """Return nonzero random weights, so that every path through `module` affects its output."""
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(module.init, jax.random.key(0), *inputs)
    return jax.tree.map(lambda leaf: rng.normal(0, 0.4, leaf.shape).astype(leaf.dtype), shapes)
