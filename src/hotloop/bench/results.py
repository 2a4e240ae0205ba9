"""The result file: one JSON object for a run. A later release may add keys, and never changes what one means."""

import json
import math
import os
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from hotloop.bench import machine
from hotloop.errors import FileError

Result: TypeAlias = dict[str, Any]
Cell: TypeAlias = dict[str, Any]

FORMAT = "hotloop-bench"
FORMAT_VERSION = 2  # in format 1 the timed passes were not checked, so a cell holds too little to be judged again

# Only an "ok" cell has `step_us`. The others keep their raw times, if they got that far.
STATUS_WORDS = {
    "ok": "ok",
    "missing": "not measured",
    "failed": "failed",
    "timeout": "hung",
    "mismatch": "did other work",
    "unchecked": "not checked",
    "low-quality": "missed the quality",
    "interrupted": "interrupted",
}
_RESULT_KEYS = {"started", "command", "commit", "machine", "driver", "libraries", "quick", "workloads", "cells"}
_MACHINE_KEYS = {"device", "gpu", "processor", "cores"}
_WORKLOAD_KEYS = {"model", "parameters", "batch", "samples", "epochs", "training"}
_CELL_KEYS = {"workload", "precision", "engine", "status", "reason", "step_us", "min_us", "max_us", "times_us"}
_CONTEST_KEYS = {"name", "model", "work", "amount", "unit", "rows"}
_ROW_KEYS = {"precision", "engine", "status", "reason", "times_s"}


def begin(folder: Path, command: str, device: str, quick: bool) -> tuple[Result, Path]:
    """A result with no cells yet, and the file that is reserved for it."""
    started = datetime.now(UTC)
    card = machine.Card(device)
    result = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "started": f"{started:%Y-%m-%dT%H:%M:%SZ}",
        "command": command,
        "commit": machine.commit(),
        "machine": machine.describe(device, card),
        "driver": card.driver(),
        "libraries": machine.library_versions(device),
        "quick": quick,
        "workloads": {},
        "cells": [],
    }
    return result, reserve_path(folder, started)


def reserve_path(folder: Path, started: datetime) -> Path:
    """Makes an empty file named with the time, under a name that no other run has."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for attempt in count(1):
            suffix = f"-{attempt}" if attempt > 1 else ""
            path = folder / f"{started:%Y%m%dT%H%M%SZ}{suffix}.json"
            try:
                path.touch(exist_ok=False)
            except FileExistsError:
                continue
            break
    except OSError as error:
        raise FileError(f"Cannot write results in {folder}: {error.strerror}.") from error
    return path


def to_json(result: Result) -> str:
    return json.dumps(_plain(result), indent=1)


def write(result: Result, path: Path) -> None:
    partial = path.with_suffix(".partial")
    try:
        partial.write_text(to_json(result) + "\n", encoding="utf-8")
        os.replace(partial, path)
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror}.") from error


def read(path: Path) -> Result:
    try:
        result = json.loads(path.read_text(encoding="utf-8"))
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise FileError(f"{path} is not a benchmark result: it is not JSON, or it is cut short.") from error
    if not isinstance(result, dict) or result.get("format") != FORMAT:
        raise FileError(f"{path} is not a result file of `hotloop bench`.")
    version = result.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise FileError(f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}. Update hotloop.")
    if not isinstance(version, int) or not _is_whole(result):
        raise FileError(f"{path} is damaged: parts of a benchmark result are missing from it.")
    return result


def key_of(cell: Cell) -> tuple[str, str, str]:
    return cell["workload"], cell["precision"], cell["engine"]


def add_rates(result: Result) -> None:
    """Gives each cell the rates that follow from its step time, or none if it does not count."""
    for cell in result["cells"]:
        workload = result["workloads"][cell["workload"]]
        rate = cell["step_us"] and 1e6 * workload["batch"] / cell["step_us"]
        tokens, ceiling = workload["tokens_per_sample"], result["product_flops"].get(cell["precision"])
        cell["samples_per_s"] = rate
        cell["tokens_per_s"] = rate and tokens and rate * tokens
        cell["product_share"] = rate and ceiling and rate * workload["operations_per_sample"] / ceiling


def device_name(result: Result) -> str:
    facts = result["machine"]
    if facts["device"] == "cuda":
        return facts["gpu"] or "an NVIDIA GPU"
    return f"{facts['cores']} cores of {facts['processor']}"


def _is_whole(result: Result) -> bool:
    try:
        return (
            result.keys() >= _RESULT_KEYS
            and result["machine"].keys() >= _MACHINE_KEYS
            and all(workload.keys() >= _WORKLOAD_KEYS for workload in result["workloads"].values())
            and all(cell.keys() >= _CELL_KEYS and cell["workload"] in result["workloads"] for cell in result["cells"])
            and all(0 < x["min_us"] <= x["step_us"] <= x["max_us"] for x in result["cells"] if x["status"] == "ok")
            and ("contest" not in result or _is_whole_contest(result["contest"]))
        )
    except (AttributeError, TypeError):
        return False


def _is_whole_contest(contest: dict[str, Any]) -> bool:
    return (
        contest.keys() >= _CONTEST_KEYS
        and all(row.keys() >= _ROW_KEYS and row["status"] in STATUS_WORDS for row in contest["rows"])
        and all(min(row["times_s"], default=0) > 0 for row in contest["rows"] if row["status"] == "ok")
    )


def _plain(value: Any) -> Any:
    """Six digits of each number, and null for those that JSON lacks."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float | np.floating):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return value
