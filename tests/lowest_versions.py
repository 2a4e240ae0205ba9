"""Prints a pin at the lower bound of each dependency, and of the test tools that the smoke test uses: `make lowest`."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
tools = [
    x for x in project["optional-dependencies"]["test"] if x.startswith(("pandas", "polars", "onnxruntime", "openpyxl"))
]
for requirement in [*project["dependencies"], *tools]:
    print("==".join(re.match(r"([\w-]+)>=([\d.]+)", requirement).groups()))
