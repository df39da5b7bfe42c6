import threading

import pytest

from formrisk.core.errors import FormriskError, InputError
from formrisk.core.messages import Message, add_prefix
from formrisk.execution.runner import JobRunner
from tests.execution.sample_jobs import ReadFileJob, ScriptedJob
from tests.support.messages import assert_message, expect_error


def test_crash_or_exception_fails_only_its_job():
    with JobRunner(1) as runner:
        outcomes = runner.run_jobs(
            "x", {action: ScriptedJob(action) for action in ("crash", "exception", "exit", "success")}
        )
        assert outcomes["crash"].crashed
        assert_message(
            outcomes["exception"].error,
            "execution.exception",
            type="ZeroDivisionError",
            file="sample_jobs.py",
        )
        assert_message(
            outcomes["exit"].error, "execution.exception", type="SystemExit", file="sample_jobs.py"
        )
        assert runner.cache[outcomes["success"].key] == "success"
        assert outcomes["exception"].key not in runner.cache


def test_reader_crash_is_reported_with_its_file_and_the_other_input_errors():
    with JobRunner(2) as runner, pytest.raises(InputError) as raised:
        runner.run_required_jobs(
            "x",
            {"part.step": ScriptedJob("crash"), "bad.csv": ScriptedJob("input_error")},
            str,
            crash_is_input_error=True,
        )
    crash, input_error = raised.value.messages
    assert crash == add_prefix("part.step", Message("execution.worker_killed"))
    assert input_error == "bad.csv:3: invalid value."


def test_input_error_keeps_its_messages_and_is_prefixed_unless_it_mentions_the_subject():
    first, second = Message("execution.file_modified", path="bad.csv:3"), Message("execution.worker_stopped")
    subject = Message("text.suggestion", name="a")
    several_subjects = Message("execution.several_subjects", first="bad", other_count=1)
    with JobRunner(1) as runner:
        for subjects, expected in [
            (["bad.csv"], first),
            ([subject], add_prefix(subject, first)),
            (["bad", "other"], add_prefix(several_subjects, first)),
        ]:
            with pytest.raises(InputError) as raised:
                runner.run_required_jobs(
                    "x", dict.fromkeys(subjects, ScriptedJob("two_errors")), lambda name: name
                )
            assert raised.value.messages == [expected, second]


def test_crash_is_not_an_input_error_by_default():
    with JobRunner(1) as runner, expect_error("execution.worker_killed", FormriskError) as raised:
        runner.run_required_jobs("x", {"Case 1": ScriptedJob("crash")}, str)
    assert raised.value.exit_status == 1


def test_cache_key_depends_on_file_content(tmp_path):
    path = tmp_path / "in.txt"
    results = []
    for text in ("one", "two", "one"):
        path.write_text(text)
        with JobRunner(1) as runner:
            outcome = runner.run_jobs("x", {0: ReadFileJob(path)})[0]
            results.append((runner.cache[outcome.key], outcome.cached))
    assert results == [("one", False), ("two", False), ("one", True)]


def test_on_outcome_runs_in_the_calling_thread_with_cached_outcomes_first(tmp_path):
    calls = []
    with JobRunner(1, cache=tmp_path / "private") as runner:
        runner.run_jobs("x", {0: ScriptedJob("old")})
        runner.run_jobs(
            "x",
            {"new": ScriptedJob("new"), "old": ScriptedJob("old"), "same": ScriptedJob("new")},
            lambda name, outcome: calls.append((name, outcome.cached, threading.current_thread())),
        )
    calling_thread = threading.current_thread()
    assert calls == [
        ("old", True, calling_thread),
        ("new", False, calling_thread),
        ("same", False, calling_thread),
    ]
    assert (runner.timings[-1].jobs, runner.timings[-1].cached) == (2, 1)
    assert not (tmp_path / "cache").exists()


def test_rejects_invalid_checkpoint_interval_before_running_jobs(monkeypatch):
    monkeypatch.setenv("FORMRISK_CHECKPOINT_SECONDS", "5 min")
    with expect_error("execution.invalid_seconds", variable="FORMRISK_CHECKPOINT_SECONDS", value="5 min"):
        JobRunner()
