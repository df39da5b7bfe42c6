"""Train one PhysicsNeMo network in the peers' environment, and print its speed as JSON.

As in formrisk, a step is one case's forward and backward pass, gradient clipping and an AdamW update.
"""

import argparse
import json
import sys
import time
from typing import Any
from unittest.mock import MagicMock

import numpy as np
import torch

from benchmarks.peers.barrier import wait_at_barrier

# PhysicsNeMo imports timm, and so torchvision, for its image transformers. These networks use neither.
for submodule in ("", ".layers", ".layers.attention", ".models", ".models.swin_transformer"):
    sys.modules[f"timm{submodule}"] = MagicMock()

ModelAndInputs = tuple[torch.nn.Module, tuple[Any, ...]]


def build_meshgraphnet(case: np.lib.npyio.NpzFile, width: int, layers: int) -> ModelAndInputs:
    from physicsnemo.models.meshgraphnet import MeshGraphNet
    from torch_geometric.data import Data

    node_features = torch.randn(int(case["samples"]), int(case["features"]))
    edge_features = torch.randn(len(case["edges"]), int(case["edge_features"]))
    components = ("processor", "node_encoder", "edge_encoder", "node_decoder")
    widths = {f"hidden_dim_{component}": width for component in components}
    model = MeshGraphNet(
        node_features.shape[1], edge_features.shape[1], 1, layers, do_concat_trick=True, **widths
    )
    graph = Data(edge_index=torch.tensor(case["edges"].T.copy()).long(), num_nodes=len(node_features))
    return model, (node_features, edge_features, graph)


def build_transolver(
    case: np.lib.npyio.NpzFile, width: int, layers: int, heads: int, slices: int
) -> ModelAndInputs:
    from physicsnemo.models.transolver import Transolver

    features, positions = torch.randn(1, int(case["samples"]), int(case["features"])).tensor_split(
        [-3], dim=2
    )
    hyperparameters = {
        "n_layers": layers,
        "n_hidden": width,
        "n_head": heads,
        "slice_num": slices,
        "mlp_ratio": 1,
    }
    model = Transolver(features.shape[2], 1, embedding_dim=3, use_te=False, **hyperparameters)
    return model, (features, positions)


def build_fno(
    case: np.lib.npyio.NpzFile, width: int, layers: int, modes: int, padding: float
) -> ModelAndInputs:
    from physicsnemo.models.fno import FNO

    view_count, *raster_shape = case["raster"].tolist()
    raster = torch.randn(view_count, int(case["features"]), *raster_shape)
    hyperparameters = {"latent_channels": width, "num_fno_layers": layers, "num_fno_modes": modes}
    hyperparameters |= {"decoder_layer_size": 2 * width, "padding": round(padding * max(raster_shape))}
    model = FNO(raster.shape[1], 1, dimension=len(raster_shape), coord_features=False, **hyperparameters)
    return model, (raster,)


NETWORK_BUILDERS = {"meshgraphnet": build_meshgraphnet, "transolver": build_transolver, "fno": build_fno}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=NETWORK_BUILDERS)
    parser.add_argument("hyperparameters", type=json.loads)
    parser.add_argument("case", type=np.load)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--compile", action="store_true")
    options = parser.parse_args()

    model, inputs = NETWORK_BUILDERS[options.network](options.case, **options.hyperparameters)
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    forward = torch.compile(model) if options.compile else model

    def run_training_step() -> None:
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=options.bf16):
            logits = forward(*inputs).float()
        torch.nn.functional.binary_cross_entropy_with_logits(logits, torch.zeros_like(logits)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()

    for _ in range(2):  # warm-up, including compilation
        run_training_step()
    wait_at_barrier()
    start_time, step_count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start_time) < options.seconds:
        run_training_step()
        step_count += 1
    parameter_count = sum(weights.numel() for weights in model.parameters())
    print(json.dumps({"rate": step_count / seconds, "parameters": parameter_count}))


if __name__ == "__main__":
    main()
