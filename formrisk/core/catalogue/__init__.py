"""The message catalogue: one directory per language, with one TOML file per area.

The code `scans.empty_file` selects the key `empty_file` in `<language>/scans.toml`.
"""

import re
import tomllib
from functools import cache
from pathlib import Path

DEFAULT_LANGUAGE = "en"
CATALOGUE_DIRECTORY = Path(__file__).parent

# A code can come from an untrusted bundle, and its area becomes part of a path.
_CODE_PATTERN = re.compile(r"([a-z_]+)\.([a-z0-9_]+)")


def get_template(code: str, language: str = DEFAULT_LANGUAGE) -> str:
    """Return the template for `code` in `language`, or the English one if it has no translation.

    Raises `KeyError` if the catalogue does not contain `code`.
    """
    if match := _CODE_PATTERN.fullmatch(code):
        area, key = match.groups()
        for candidate in (language, DEFAULT_LANGUAGE):
            if key in (templates := _load_templates(CATALOGUE_DIRECTORY / candidate / f"{area}.toml")):
                return templates[key]
    raise KeyError(code)


@cache
def _load_templates(path: Path) -> dict[str, str]:
    return tomllib.loads(path.read_text(encoding="utf-8")) if path.is_file() else {}
