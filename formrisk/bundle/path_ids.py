"""Converts user-defined names to file names that are valid on every platform."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from hashlib import sha256

_SAFE_NAME_PATTERN = re.compile(r"\w([\w.+@-]*\w)?")
_WINDOWS_RESERVED_PATTERN = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
_MAX_NAME_BYTES = 100


def build_path_ids(names: Iterable[str]) -> dict[str, str]:
    """Return the path id of each name: the name itself, or a slug with a hash suffix.

    The suffix is added to a name that is unsafe, or that collides with another after case folding.
    """
    unique_names = list(dict.fromkeys(names))
    ids = {name: name if _is_safe_name(name) else _build_hashed_id(name) for name in unique_names}
    # A second pass is needed only if a plain name equals another name's slug and hash.
    while True:
        id_counts = Counter(map(_normalize_name, ids.values()))
        colliding_names = [
            name for name in unique_names if ids[name] == name and id_counts[_normalize_name(name)] > 1
        ]
        if not colliding_names:
            return ids
        ids |= {name: _build_hashed_id(name) for name in colliding_names}


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _is_safe_name(name: str) -> bool:
    is_short = len(name.encode()) <= _MAX_NAME_BYTES
    return (
        is_short
        and bool(_SAFE_NAME_PATTERN.fullmatch(name))
        and not _WINDOWS_RESERVED_PATTERN.fullmatch(name)
    )


def _build_hashed_id(name: str) -> str:
    slug = re.sub(r"\W+", "-", name).strip("-")[:30]
    return f"{slug or 'x'}-{sha256(name.encode()).hexdigest()[:10]}"
