import shutil

import pytest

import formrisk
from formrisk.execution.runner import JobRunner
from formrisk.inference.prediction_options import PredictionOptions
from formrisk.inference.predictor import BundlePredictor
from tests.inference.training_plant import TrainingPlant, write_sheet
from tests.support.bundles import run_and_verify


@pytest.fixture(scope="package")
def plant_and_bundle(tmp_path_factory):
    """Train a bundle, then move it and its inputs, so that prediction cannot depend on the original paths."""
    directory = tmp_path_factory.mktemp("inference")
    plant = TrainingPlant(directory / "plant")
    run_and_verify(plant.manifest, directory / "original_bundle", jobs=1)
    plant.directory = shutil.move(plant.directory, directory / "moved_plant")
    return plant, formrisk.open_bundle(shutil.move(directory / "original_bundle", directory / "bundle"))


@pytest.fixture
def training_plant(plant_and_bundle):
    return plant_and_bundle[0]


@pytest.fixture
def bundle(plant_and_bundle):
    return plant_and_bundle[1]


@pytest.fixture(scope="package")
def runner(tmp_path_factory):
    """Yield a runner with one worker for all tests, and a cache that training has not populated."""
    with JobRunner(1, cache=tmp_path_factory.mktemp("cold")) as job_runner:
        yield job_runner


@pytest.fixture(scope="package")
def calibrated_runner(calibrated_bundle):
    """Yield a runner with one worker, and the cache that training `calibrated_bundle` has populated."""
    with JobRunner(1) as job_runner:
        yield job_runner


@pytest.fixture
def build_predictor(training_plant, bundle, runner):
    return lambda **options: BundlePredictor(
        bundle, PredictionOptions(**{"inputs": training_plant.directory / "wall.csv"} | options), runner
    )


@pytest.fixture
def predict_case(training_plant, build_predictor):
    def predict_scenario(cad="a", sheet="a0", **options):
        predictor = build_predictor(**options)
        cad = training_plant.get_cad_path(cad) if isinstance(cad, str) else cad
        sheets = [training_plant.get_sheet_path(sheet) if isinstance(sheet, str) else sheet] if sheet else []
        (prediction,) = predictor.predict(predictor.build_scenarios([cad], sheets))
        return prediction

    return predict_scenario


@pytest.fixture
def write_edited_sheet(training_plant, tmp_path):
    """Return a function that writes the sheet of a0 with `changes` applied. None deletes a row."""

    def write_changed_sheet(changes, name="edited.csv"):
        values = {
            key: value for key, value in (training_plant.sheets["a0"] | changes).items() if value is not None
        }
        return write_sheet(tmp_path / name, values)

    return write_changed_sheet
