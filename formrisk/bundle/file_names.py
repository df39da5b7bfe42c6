"""The relative paths of the bundle files that several packages use. An `*_id` is a path id from the index."""

CASES_TABLE = "inputs/cases.csv"
PROCESS_TABLE = "inputs/process.csv"
ANNOTATIONS_TABLE = "inputs/annotations.csv"
EVIDENCE_FILE = "inputs/evidence.json"
MARK_REVIEW_TABLE = "mark_review.csv"
MARK_REVIEW_FILE = "mark_review.json"
DISPLAY_CATALOGUE_FILE = "display/catalogue.json"


def get_grid_file(design_id: str) -> str:
    return f"grids/{design_id}.npz"


def get_surface_file(design_id: str) -> str:
    return f"surfaces/{design_id}.npz"


def get_fingerprint_file(design_id: str) -> str:
    return f"knowledge/shapes/{design_id}.npz"


def get_targets_file(case_id: str) -> str:
    return f"targets/{case_id}.npz"


def get_registration_file(case_id: str) -> str:
    return f"registration/{case_id}.json"


def get_observed_file(case_id: str) -> str:
    return f"observed/{case_id}.npz"


def get_prediction_file(split_id: str, experiment_id: str, seed: int, case_id: str) -> str:
    return f"predictions/{split_id}/{experiment_id}/{seed}/{case_id}.npz"


def get_robustness_file(perturbation: str, prediction_file: str) -> str:
    """Return the path of the prediction that repeats `prediction_file` under `perturbation`."""
    return f"robustness/{perturbation}/{prediction_file.removeprefix('predictions/')}"


def get_fold_weights_file(split_id: str, experiment_id: str, seed: int, fold_id: str) -> str:
    return f"weights/{split_id}/{experiment_id}/{seed}/{fold_id}.safetensors"


def get_final_weights_file(experiment_id: str, seed: int) -> str:
    return f"final/{experiment_id}/{seed}.safetensors"


def get_heat_map_file(case_id: str) -> str:
    return f"display/{case_id}.npz"


def get_display_samples_file(index: int) -> str:
    return f"display/samples/{index}.npz"


def get_coarse_surface_file(index: int) -> str:
    return f"display/coarse/{index}.npz"
