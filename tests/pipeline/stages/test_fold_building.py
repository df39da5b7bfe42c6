import formrisk
from tests.support.messages import expect_error
from tests.support.plant import BASELINE_ONLY, MANIFEST, write_table


def test_split_column_aliases_need_no_table_column(plant):
    splits = {column: {"type": "leave_one_out", "by": column} for column in ("run", "part", "revision")}
    summaries = formrisk.validate(plant.write_manifest(splits=splits))["splits"]
    assert [split["folds"] for split in summaries.values()] == [11, 11, 3]


def test_rejects_mixed_synthetic_and_real_test_cases(plant):
    write_table(plant.directory / "simulated.csv", [plant.rows.pop("b0"), plant.rows.pop("b1")])
    line = MANIFEST["datasets"]["line"]
    simulated = line | {"path": "simulated.csv", "evidence": "synthetic"}
    with expect_error("pipeline.mixed_test_evidence", synthetic_dataset="cae", real_dataset="line"):
        formrisk.validate(plant.write_manifest(datasets={"line": line, "cae": simulated}, **BASELINE_ONLY))
    datasets = {"line": line, "cae": simulated | {"role": "train_only"}}
    assert formrisk.validate(plant.write_manifest(datasets=datasets, **BASELINE_ONLY))["fits"] == 3
