"""One HTML page that needs no other file and holds no script."""

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any

from hotloop.storage.atomic import replacing

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1d232b; max-width: 66rem; margin: 2rem auto; padding: 0 1rem }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(26rem, 100%), 1fr)); gap: 1rem 3rem }
section { overflow-x: auto }
.wide { grid-column: 1 / -1 }
.wide .words td { max-width: 32rem }
h1, td, th { overflow-wrap: break-word }
h1 { margin-bottom: 0 }
h2 { font-size: 1.1rem; margin-bottom: 0 }
p { color: #59616c; margin: .2rem 0 .7rem }
svg { width: 100%; height: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
td, th { padding: .25rem .5rem; border-bottom: 1px solid #e3e6ea; text-align: right; max-width: 14rem }
td:first-child, th:first-child, .words td, .words th { text-align: left }
.bar { height: .8rem; background: #2563a8 }
td:has(.bar) { width: 45% }
</style>
"""


class Markup(str):
    """HTML that hotloop made. Any other text is escaped."""


def write_page(path: Path, title: str, introduction: str, sections: Iterable[Markup]) -> None:
    page = _HEAD + tag("title", title) + tag("h1", title) + tag("p", introduction) + tag("main", *sections)
    with replacing(path) as draft:
        draft.write_text(page + "\n</html>\n", "utf-8", "replace")


def section(title: str, note: str, body: str, wide: bool = False) -> Markup:
    return tag('section class="wide"' if wide else "section", tag("h2", title), tag("p", note), body)


def table(heads: Sequence[Any], rows: Iterable[Sequence[Any]], style: str = "numbers") -> Markup:
    lines = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag(f'table class="{style}"', tag("tr", *(tag("th", head) for head in heads)), *lines)


def tag(opening: str, *children: Any) -> Markup:
    inner = "".join(child if isinstance(child, Markup) else escape(str(child)) for child in children)
    return Markup(f"<{opening}>{inner}</{opening.split()[0]}>\n")
