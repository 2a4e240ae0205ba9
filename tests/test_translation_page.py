"""Every example in docs/translation.md."""

import re
import shlex
from pathlib import Path

from tests.support.text import DATES, ROOT, hotloop, write_pairs  # noqa: F401


def blocks(language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / "translation.md").read_text("utf-8"), re.DOTALL)
    assert found
    return found


def test_the_python_examples_hold_what_they_assert(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("python")), {})
    assert Path("dates.safetensors").exists()


def test_the_commands_succeed(hotloop):  # noqa: F811
    for name in ("pairs.tsv", "validation.tsv", "test.tsv"):
        write_pairs(name, DATES, DATES.values())
    for name in ("sentences.txt", "train.de", "test.de", "train.en", "test.en"):
        Path(name).write_text("\n".join(DATES.values() if name.endswith(".en") else DATES))
    for line in "".join(blocks("sh")).splitlines():
        _, command, *arguments = shlex.split(line)
        shorter = ["--epochs", "1"] if command == "train-text" else []
        status, _, messages = hotloop(command, *arguments, *shorter)
        assert status == 0, messages
    assert Path("model-decoder.onnx").exists()
