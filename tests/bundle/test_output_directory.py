import pytest

from formrisk.bundle.output_directory import create_bundle
from tests.support.messages import expect_error


def write_bundle(out, text="{}", overwrite=False):
    with create_bundle(out, overwrite) as writer:
        writer.write_text("index.json", text)


def test_replacing_bundle_requires_overwrite(tmp_path):
    write_bundle(tmp_path / "b", "first")
    with expect_error("bundle.output_exists"):
        write_bundle(tmp_path / "b", "second")
    assert (tmp_path / "b/index.json").read_text() == "first"
    write_bundle(tmp_path / "b", "third", overwrite=True)
    assert (tmp_path / "b/index.json").read_text() == "third"
    assert [path.name for path in tmp_path.iterdir()] == ["b"]


def test_foreign_files_are_never_overwritten(tmp_path):
    (tmp_path / "notes.txt").write_text("user data")
    with expect_error("bundle.output_not_a_bundle"):
        write_bundle(tmp_path, overwrite=True)
    write_bundle(tmp_path / "b")
    (tmp_path / "b/notes.txt").write_text("user data")
    with expect_error("bundle.foreign_file"):
        write_bundle(tmp_path / "b", overwrite=True)
    with expect_error("bundle.not_writable"):
        write_bundle(tmp_path / "notes.txt" / "b")


def test_interrupt_before_provenance_leaves_only_old_bundle(tmp_path):
    write_bundle(tmp_path / "b", "first")
    with pytest.raises(KeyboardInterrupt), create_bundle(tmp_path / "b", overwrite=True) as writer:
        writer.write_text("index.json", "partial")
        raise KeyboardInterrupt
    assert [path.name for path in tmp_path.iterdir()] == ["b"]
    assert (tmp_path / "b/index.json").read_text() == "first"


def write_interrupted_bundle(out, overwrite=False):
    with pytest.raises(KeyboardInterrupt), create_bundle(out, overwrite) as writer:
        writer.write_text("provenance.json", "partial")
        writer.write_text("weights/a", "weights")
        raise KeyboardInterrupt


def test_unfinished_run_is_marked_and_replaced_without_overwrite(tmp_path):
    write_interrupted_bundle(tmp_path / "b")
    assert (tmp_path / "b/UNFINISHED").exists()
    assert not (tmp_path / "b/SHA256SUMS").exists()
    write_bundle(tmp_path / "b")
    assert sorted(path.name for path in (tmp_path / "b").iterdir()) == ["SHA256SUMS", "index.json"]


def test_replacement_is_written_to_sibling_directory(tmp_path):
    write_bundle(tmp_path / "b", "first")
    write_interrupted_bundle(tmp_path / "b", overwrite=True)
    assert (tmp_path / "b/index.json").read_text() == "first"
    assert (tmp_path / "b.unfinished/weights/a").read_text() == "weights"
    write_bundle(tmp_path / "b", "second", overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["b"]


def test_rejects_unfinished_run_with_foreign_file(tmp_path):
    write_interrupted_bundle(tmp_path / "b")
    (tmp_path / "b/weights/notes.txt").write_text("user data")
    with expect_error("bundle.foreign_file", path=tmp_path / "b/weights/notes.txt"):
        write_bundle(tmp_path / "b")


def test_lock_rejects_concurrent_run(tmp_path):
    with create_bundle(tmp_path / "b") as writer:
        writer.write_text("index.json", "first")
        with expect_error("bundle.output_locked"):
            write_bundle(tmp_path / "b", "second")
    assert (tmp_path / "b/index.json").read_text() == "first"


def test_rejects_output_containing_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with expect_error("bundle.contains_working_directory"):
        write_bundle(tmp_path)
