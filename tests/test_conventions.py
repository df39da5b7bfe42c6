"""Checks on the repository itself: the rules for tests, and the references in the docs."""

import ast
import re
from functools import reduce
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).parents[1]
TEST_TREES = {
    path.relative_to(ROOT).as_posix(): ast.parse(path.read_text("utf-8"))
    for path in ROOT.glob("tests/**/*.py")
}


def test_no_test_module_or_conftest_is_imported():
    imports = [
        (path, ast.unparse(node))
        for path, tree in TEST_TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    assert [item for item in imports if re.search(r"\btests\b.*\b(test_\w+|conftest)\b", item[1])] == []


def test_only_the_verifying_helper_calls_formrisk_run():
    callers = {
        path
        for path, tree in TEST_TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "formrisk.run"
    }
    assert callers == {"tests/support/bundles.py"}


def test_each_function_in_the_architecture_walkthrough_exists():
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    steps = re.findall(r"^\| \d+ \| `([\w/]+)\.py` \| ([^|]+)\|", page, re.MULTILINE)
    assert steps
    for path, names in steps:
        module = import_module(f"formrisk.{path.replace('/', '.')}")
        for name in re.findall(r"`([\w.]+)`", names):
            assert reduce(getattr, name.split("."), module).__module__ == module.__name__, name


def test_each_link_between_pages_has_a_target():
    broken_links = []
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in read_anchors(target)):
                broken_links.append((page.name, file, anchor))
    assert broken_links == []


def read_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
