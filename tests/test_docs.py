"""The examples in the README and the manual, each page's in order, and the links between the pages."""

# ruff: noqa: F811

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from hotloop.backends.cuda import discovery
from hotloop.backends.cuda.lowering.selection import Selector
from tests import api_page
from tests.support.tables import hotloop  # noqa: F401

ROOT = Path(__file__).parents[1]
PAGES = [
    "README.md",
    "docs/sequence-models.md",
    "docs/packs.md",
    "docs/cpu.md",
    "docs/dates.md",
    "docs/ensembles.md",
    "docs/explanations.md",
    "docs/validation.md",
    "docs/losses.md",
    "docs/decisions.md",
    *(
        f"docs/{name}.md"
        for name in ("tables", "command-line", "precision", "own-models", "inputs", "onnx", "performance")
    ),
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


@pytest.mark.parametrize(
    "page", sorted(str(x.relative_to(ROOT)) for x in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
)
def test_the_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text("utf-8")):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text("utf-8").lower()


def test_the_architecture_page_shows_real_output(monkeypatch, capsys):
    pytest.importorskip("triton")
    from tests.support.interpreted_gpu import InterpretedGpu

    gpu = InterpretedGpu(multiprocessors=132)
    gpu.card = replace(gpu.card, driver=13000)
    gpu.launch_kernel = gpu.launch_product = lambda *_: None
    gpu.capture = lambda launch: launch
    monkeypatch.setattr(discovery, "open_gpu", lambda: gpu)
    monkeypatch.setattr(Selector, "_recall", lambda *_: None)
    monkeypatch.setenv("HOTLOOP_DEVICE", "cuda")
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    real = "\n".join([capsys.readouterr().out, *(kernel.source for kernel in gpu.compiled)]).splitlines()
    _diagram, *shown = re.findall(r"```text\n(.*?)```", page, re.DOTALL)
    assert [line for block in shown for line in block.splitlines() if line not in real] == []


def test_the_reference_is_what_the_docstrings_say():
    assert api_page.PAGE.read_text("utf-8") == api_page.page(), "Run `make api-page`."


def test_every_public_name_has_a_docstring_of_its_own():
    for _, _, things in api_page.public_names():
        for name, thing in things.items():
            assert thing.__doc__ and not thing.__doc__.startswith(f"{name}("), name  # as a dataclass would write
