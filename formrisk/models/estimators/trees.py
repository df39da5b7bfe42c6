"""Stores scikit-learn's boosted trees as plain arrays, independent of pickle and of its version."""

from typing import Any

import numpy as np

from formrisk.core.arrays import Array, Arrays, Floats

_MAX_BLOCK_TRAVERSALS = 1 << 18  # rows x trees, which bounds the memory


def export_forest_arrays(booster: Any) -> dict[str, Array]:
    """Export a HistGradientBoosting estimator that was fitted with no NaN and no categorical column.

    The nodes of all trees are concatenated. Both child indices of a leaf point to the leaf itself.
    """
    trees = [tree.nodes for boosting_round in booster._predictors for tree in boosting_round]
    sizes = np.array([len(tree) for tree in trees])
    roots, nodes = np.cumsum(sizes) - sizes, np.concatenate(trees)
    children = np.column_stack([nodes["left"], nodes["right"]]) + np.repeat(roots, sizes)[:, None]
    leaves = np.flatnonzero(nodes["is_leaf"])
    children[leaves] = leaves[:, None]
    return {
        "start": np.ravel(booster._baseline_prediction),
        "roots": roots.reshape(len(booster._predictors), -1).astype(np.int32),
        "children": children.astype(np.int32),
        "column": nodes["feature_idx"].astype(np.int32),
        "threshold": nodes["num_threshold"].copy(),
        "value": nodes["value"].copy(),
    }


def compute_forest_sums(forest: Arrays, rows: Floats) -> Floats:
    """Return scikit-learn's decision function, with shape (n, trees per round)."""
    block_size = max(1, _MAX_BLOCK_TRAVERSALS // forest["roots"].size)
    sums = [
        _sum_leaf_values(forest, rows[start : start + block_size])
        for start in range(0, len(rows), block_size)
    ]
    return forest["start"] + np.concatenate(sums)


def _sum_leaf_values(forest: Arrays, rows: Floats) -> Floats:
    roots, children = forest["roots"], forest["children"]
    node = np.tile(roots.ravel(), len(rows))
    active = np.arange(len(node))
    # A traversal continues only while the node index increases, so even a corrupt file cannot cause an
    # infinite loop.
    while len(active):
        current_node = node[active]
        goes_right = (
            rows[active // roots.size, forest["column"][current_node]] > forest["threshold"][current_node]
        )
        node[active] = next_node = children[current_node, goes_right.astype(np.intp)]
        active = active[next_node > current_node]
    return forest["value"][node].reshape(len(rows), *roots.shape).sum(axis=1)
