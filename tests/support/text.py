"""A translator that an earlier release saved, and the command line within the test's own process."""

import io
import sys
from pathlib import Path

import pytest

from hotloop.cli import main

ROOT = Path(__file__).parents[2]
# It was trained on the first 3,000 of `synthetic_dates`, with a limit of 32 tokens a line.
SAVED = ROOT / "tests" / "storage" / "fixtures" / "format1-translator.safetensors"
DATES = {
    "3 May 1999": "1999-05-03",
    "October 14, 2031": "2031-10-14",
    "Friday, 7 Feb 1964": "1964-02-07",
    "25.12.2004": "2004-12-25",
}
TINY = {"width": 16, "heads": 2, "layers": 1, "feed_forward": 16, "random_state": 0}
UNLIKE_DATES = ["1-abc"] * 40  # training on dates first makes these targets likelier, and then less likely
# Synthetic, with spaces and line ends that must be kept. The saved language model was trained on it 80 times over.
VERSE = "one,  two\r\n\tthree 猫 é\n\n"
SAVED_LANGUAGE_MODEL = SAVED.with_name("format2-language-model.safetensors")
TINY_LANGUAGE_MODEL = {"width": 24, "layers": 1, "vocab_size": 260, "max_length": 64, "random_state": 0}


class Trickle(io.BytesIO):
    """A pipe whose bytes come three at a time."""

    def seekable(self):
        return False

    def read1(self, size):
        return self.read(3)


@pytest.fixture
def hotloop(capsys, monkeypatch, tmp_path):
    """Runs a command in `tmp_path`, and returns its exit status, its output and its messages."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["hotloop", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin) if isinstance(stdin, bytes) else stdin))
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, *capsys.readouterr()

    return run


def write_pairs(path, sources, targets):
    Path(path).write_text("".join(f"{x}\t{y}\n" for x, y in zip(sources, targets, strict=True)), "utf-8")
