import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from formrisk.bundle.path_ids import build_path_ids


def test_safe_unique_names_are_unchanged():
    ids = build_path_ids(["C001", "force-15000", "부품_1", "a", "A", "../x", "con", "x" * 300])
    assert [name for name, path_id in ids.items() if name == path_id] == ["C001", "force-15000", "부품_1"]


@given(st.lists(st.text(max_size=4) | st.text("aA./é", max_size=3), unique=True))
def test_path_ids_are_unique_valid_file_names(names):
    colliding_names = list(build_path_ids(names).values())
    ids = build_path_ids([*names, *colliding_names])
    assert len({unicodedata.normalize("NFC", path_id).casefold() for path_id in ids.values()}) == len(ids)
    assert all(
        path_id and not path_id.startswith(".") and set(path_id).isdisjoint("/\\:\n\0")
        for path_id in ids.values()
    )
