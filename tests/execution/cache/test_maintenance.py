import json
import os
import time

import numpy as np
import pytest

import formrisk
from formrisk.execution.cache.store import Cache, JobCache
from formrisk.execution.runner import JobRunner
from tests.execution.sample_jobs import DoubleJob, ScriptedJob
from tests.support.bundles import run_command
from tests.support.messages import expect_error

SECONDS_PER_DAY = 86_400
USER_FILES = [
    "results/ab/notes.result",
    f"results/ab/{'cd' * 32}.result",
    "results/my.lease",
    "datasets/a.csv",
    "b",
]


def build_key(days):
    return f"{days:064x}"


@pytest.fixture
def cache(cache_directory):
    """Return a cache with entries of just over 1 kB, last used 1, 10 and 40 days ago, and user files."""
    cache = Cache.from_directory(cache_directory)
    for days in (1, 10, 40):
        cache[build_key(days)] = np.zeros(1000, np.uint8)
        os.utime(cache.get_path(build_key(days)), (time.time() - days * SECONDS_PER_DAY,) * 2)
    for name in USER_FILES:
        (cache_directory / name).parent.mkdir(exist_ok=True)
        (cache_directory / name).write_text("user data")
        os.utime(cache_directory / name, (0, 0))
    (cache.dataset_directory / "generated.step").write_text("generated")
    return cache


@pytest.mark.parametrize(
    ("options", "expected_ages"),
    [
        ({"older_than": "30d"}, [1, 10]),
        ({"older_than": "1 Week"}, [1]),
        ({"max_size": "2.5 kB"}, [1, 10]),
        ({"max_size": "2KiB"}, [1]),
        ({"max_size": "0"}, []),
        ({"older_than": "50d", "max_size": "1GB"}, [1, 10, 40]),
        ({"everything": True}, []),
    ],
)
def test_prune_deletes_least_recently_used_entries_and_no_user_files(cache, options, expected_ages):
    initial_bytes = formrisk.cache_usage()["bytes"]
    dry_run_result = formrisk.prune_cache(**options, dry_run=True)
    assert formrisk.cache_usage()["bytes"] == initial_bytes
    assert formrisk.prune_cache(**options) == dry_run_result
    assert formrisk.cache_usage()["bytes"] == initial_bytes - dry_run_result["bytes"]
    assert [days for days in (1, 10, 40) if build_key(days) in cache] == expected_ages
    assert (cache.dataset_directory / "generated.step").exists() != ("everything" in options)
    assert all((cache.directory / name).exists() for name in USER_FILES)


def test_prune_keeps_touched_entries_and_always_deletes_partial_files(cache):
    assert cache.touch_if_valid(build_key(40))
    partial_file = cache.get_path(build_key(1), f"{'0' * 32}.part")
    partial_file.write_text("partial")
    JobCache(cache.directory, build_key(2), {}).open_checkpoint().save(1)
    usage_by_kind = formrisk.cache_usage()["holds"]
    assert {kind: usage["files"] for kind, usage in usage_by_kind.items()} == {
        "results": 3, "checkpoints": 1, "leftovers": 1, "datasets": 1
    }  # fmt: skip
    formrisk.prune_cache(older_than="5d")
    assert [days for days in (1, 10, 40) if build_key(days) in cache] == [1, 40]
    assert cache.get_path(build_key(2), "checkpoint").exists()
    assert not partial_file.exists()


def test_prune_skips_entries_of_an_active_run(cache):
    with JobRunner(1) as runner:
        used_key = runner.run_required_jobs("x", {0: ScriptedJob("old")}, str)[0]
    os.utime(cache.get_path(used_key), (0, 0))
    with JobRunner(1) as runner:
        assert runner.run_jobs("x", {0: ScriptedJob("old")})[0].cached
        assert formrisk.cache_usage()["in_use"]
        assert formrisk.prune_cache(everything=True) | {"bytes": 0} == {"files": 3, "bytes": 0, "spared": 2}
        assert used_key in cache
        assert runner.cache[runner.run_required_jobs("x", {0: DoubleJob(used_key)}, str)[0]] == "oldold"
    assert not formrisk.cache_usage()["in_use"]
    assert formrisk.prune_cache(everything=True)["files"] == 3


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({}, "execution.missing_prune_option"),
        ({"older_than": "30"}, "execution.invalid_age"),
        ({"older_than": "3m"}, "execution.invalid_age"),
        ({"max_size": "-1GB"}, "execution.invalid_size"),
        ({"max_size": "1,5GB", "everything": True}, "execution.invalid_size"),
    ],
)
def test_invalid_prune_options_delete_nothing(cache, options, code):
    with expect_error(code):
        formrisk.prune_cache(**options)
    assert formrisk.cache_usage()["holds"]["results"]["files"] == 3


def test_cache_command_shows_usage_and_prunes(cache):
    assert str(cache.directory) in run_command("cache").stdout
    assert (
        json.loads(run_command("cache", "--json").stdout)["bytes"] == formrisk.cache_usage()["bytes"] > 3000
    )
    assert (
        json.loads(run_command("cache", "prune", "--older-than", "30d", "--dry-run", "--json").stdout)[
            "files"
        ]
        == 1
    )
    assert run_command("cache", "prune", "--older-than", "30d").returncode == 0
    assert json.loads(run_command("cache", "--json").stdout)["holds"]["results"]["files"] == 2


def test_missing_cache_directory_is_not_created(cache_directory):
    assert formrisk.cache_usage()["bytes"] == formrisk.prune_cache(everything=True)["bytes"] == 0
    assert not cache_directory.exists()
