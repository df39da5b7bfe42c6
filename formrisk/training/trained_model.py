"""A fitted model with its input encoder. Evaluation and later inference share it, so their results agree."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass

from formrisk.core.arrays import Array, section
from formrisk.core.labels import Output
from formrisk.core.plugin_contracts import Model
from formrisk.core.weights import Weights
from formrisk.training.encoding import InputEncoder, MaskedView
from formrisk.training.fitting import FittedState, predict_outputs


@dataclass(frozen=True)
class TrainedModel:
    model: Model
    fitted: FittedState
    encoder: InputEncoder

    @classmethod
    def restore(cls, model: Model, weights: Weights) -> "TrainedModel":
        outputs = {name: _restore_output(fields) for name, fields in weights.description["outputs"].items()}
        fitted = FittedState(
            section(weights.arrays, "model/"),
            outputs,
            {},
            calibration=weights.description.get("calibration", {}),
        )
        return cls(model, fitted, InputEncoder.restore(weights.description["inputs"], weights.arrays))

    def to_weights(self) -> Weights:
        arrays = {f"model/{name}": array for name, array in self.fitted.state.items()}
        outputs = {name: asdict(output) for name, output in self.fitted.outputs.items()}
        description = {
            "inputs": self.encoder.describe_columns(),
            "outputs": outputs,
            "calibration": self.fitted.calibration,
            "untrained": self.fitted.untrained_reasons,
        }
        return Weights(arrays | self.encoder.to_arrays(), description)

    def predict(self, view: MaskedView) -> dict[str, Array]:
        return predict_outputs(self.model, self.fitted, self.encoder(view))


def _restore_output(fields: Mapping) -> Output:
    arguments: dict = {
        name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()
    }
    return Output(**arguments)
