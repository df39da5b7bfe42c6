"""Conformance checks for networks."""

from functools import cached_property

import numpy as np

from formrisk.conformance.assertions import (
    Checks,
    ConformanceError,
    copy_by_serialization,
    is_close,
    require_array,
    require_condition,
    require_deterministic,
    require_serializable,
)
from formrisk.conformance.model_examples import (
    build_example,
    drop_all_channels,
    permute_example,
    prepare_example,
)
from formrisk.conformance.reference_parts import build_permutation
from formrisk.core.arrays import Array, Arrays
from formrisk.core.examples import Tensors
from formrisk.core.messages import Message
from formrisk.core.plugin_contracts import Network
from formrisk.core.samples import SampleKind
from formrisk.execution.jobs import decode_payload, encode_payload
from formrisk.training.tensors import build_unpadded_tensors
from formrisk.training.tracing import Tracer, pad_tensors

WEIGHT_NOISE_STD = 0.1  # noise added to the initial weights, so that zero-initialised layers are checked too


def build_network_checks(network: Network, kind: SampleKind) -> Checks:
    checker = _NetworkChecker(network, kind)
    return {
        "output": checker.check_output,
        "node permutation": checker.check_permutation,
        "padding": checker.check_padding,
        "masked values": checker.check_masked_values,
        "finite gradients": checker.check_finite_gradients,
        "any size": checker.check_any_size,
        "determinism": lambda: require_deterministic(
            lambda: checker.compute_features(checker.unpadded), "module().__call__"
        ),
        "save and load": checker.check_serialization,
    }


class _NetworkChecker:
    def __init__(self, network: Network, kind: SampleKind) -> None:
        self.network, self.kind, self.tracer = network, kind, Tracer()

    @cached_property
    def unpadded(self) -> Tensors:
        example = prepare_example(self.network, build_example(self.kind))
        for name, operator in example.operators.items():
            require_condition(
                isinstance(operator, np.ndarray),
                Message("conformance_models.operator_not_array", operator=name),
            )
        return build_unpadded_tensors(example)

    @cached_property
    def initial_weights(self) -> Arrays:
        variables = self.tracer.initialize_variables(self.network, self.unpadded)
        require_condition(
            set(variables) == {"params"},
            Message("conformance_models.unsupported_variables", collections=sorted(variables)),
        )
        return variables["params"]

    @cached_property
    def weights(self) -> Arrays:
        rng = np.random.default_rng(0)
        return {
            path: (weight + rng.normal(0, WEIGHT_NOISE_STD, weight.shape)).astype(weight.dtype)
            for path, weight in self.initial_weights.items()
        }

    @cached_property
    def expected(self) -> Array:
        return self.compute_features(self.unpadded)

    def compute_features(self, tensors: Tensors) -> Array:
        return self.tracer.compute_features(self.network, self.weights, tensors)

    def compute_unpadded_rows(self, tensors: Tensors) -> Array:
        # Computes the gradient too, so that all checks on padded tensors share one compilation.
        features, _ = self.tracer.compute_features_and_gradient(self.network, self.weights, tensors)
        return features[: len(self.expected)]

    def check_output(self) -> None:
        require_array(
            self.expected,
            Message("conformance_models.module_output"),
            (len(self.unpadded.mask), None),
            "floats",
        )
        require_condition(
            not is_close(
                self.expected, self.compute_features(self.unpadded._replace(features=-self.unpadded.features))
            ),
            Message("conformance_models.features_ignored"),
        )

    def check_permutation(self) -> None:
        actual = self.compute_features(
            build_unpadded_tensors(
                prepare_example(self.network, permute_example(build_example(self.kind), self.kind))
            )
        )
        require_condition(
            is_close(self.expected[build_permutation(len(actual))], actual),
            Message("conformance_models.output_depends_on_order"),
        )

    def check_padding(self) -> None:
        require_condition(
            is_close(self.expected, self.compute_unpadded_rows(pad_tensors(self.unpadded))),
            Message("conformance_models.output_depends_on_padding"),
        )

    def check_masked_values(self) -> None:
        padded = pad_tensors(self.unpadded)
        corrupted = padded._replace(
            features=np.where(padded.mask[:, None], padded.features, np.float32(7)),
            edge_features=np.where(padded.edge_mask[:, None], padded.edge_features, np.float32(7)),
        )
        require_condition(
            is_close(self.compute_unpadded_rows(padded), self.compute_unpadded_rows(corrupted)),
            Message("conformance_models.output_depends_on_masked_rows"),
        )

    def check_finite_gradients(self) -> None:
        for weights in (self.initial_weights, self.weights):
            _, gradient = self.tracer.compute_features_and_gradient(
                self.network, weights, pad_tensors(self.unpadded)
            )
            non_finite_paths = [path for path, array in gradient.items() if not np.isfinite(array).all()]
            require_condition(
                not non_finite_paths,
                Message("conformance_models.non_finite_gradient", weights=non_finite_paths),
            )
        require_condition(
            any(array.any() for array in gradient.values()), Message("conformance_models.zero_gradient")
        )

    def check_any_size(self) -> None:
        weight_shapes = [
            self.tracer.compute_weight_shapes(self.network, tensors)
            for tensors in (self.unpadded, pad_tensors(self.unpadded))
        ]
        require_condition(
            weight_shapes[0] == weight_shapes[1],
            Message("conformance_models.weights_depend_on_size"),
        )
        try:
            self.tracer.compute_weight_shapes(
                self.network,
                build_unpadded_tensors(
                    prepare_example(self.network, drop_all_channels(build_example(self.kind)))
                ),
            )
        except (ZeroDivisionError, IndexError, TypeError, ValueError) as error:
            raise ConformanceError(
                Message("conformance_models.fails_without_channels", reason=str(error))
            ) from None

    def check_serialization(self) -> None:
        require_serializable(dict(self.unpadded.operators), "prepare")
        require_serializable(self.weights, "module().init")
        require_condition(
            np.array_equal(
                self.expected,
                self.tracer.compute_features(
                    decode_payload(encode_payload(self.network)),
                    copy_by_serialization(self.weights),
                    self.unpadded,
                ),
            ),
            Message("conformance_models.network_changes_on_reload"),
        )
