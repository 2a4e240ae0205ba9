"""The examples in the README and the manual, each page's in order, and the links between the pages."""

# ruff: noqa: F811

import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.tables import hotloop  # noqa: F401

ROOT = Path(__file__).parents[1]
PAGES = [
    "README.md",
    *(f"docs/{name}.md" for name in ("tables", "command-line", "precision", "own-models", "performance")),
]


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(hotloop, page):
    shutil.copy("customers.csv", "later.csv")
    blocks, names = re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL), {}
    assert blocks
    for language, block in blocks:
        if language == "python":
            exec(block, names)
        else:
            for line in re.findall(r"^hotloop ((?:train|predict|evaluate|export) .*)", block, re.MULTILINE):
                hotloop(*shlex.split(line), *["--epochs", 2] * line.startswith("train"))


@pytest.mark.parametrize("page", [*PAGES, "docs/files.md", "docs/architecture.md", "docs/scaling.md"])
def test_the_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text("utf-8")):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text("utf-8").lower()
