"""`hotloop train`."""

from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

from hotloop.cli import options
from hotloop.cli.terminal import metrics_line, print_json, print_result, say
from hotloop.errors import InputError


def _widths(text: str) -> tuple[int, ...]:
    parts = text.split(",") if text else []
    if not all(part.strip().isdecimal() and int(part) for part in parts):
        raise BadParameter(
            f"give positive widths with commas between, such as 1024,1024, not {text!r}.", param_hint="--hidden"
        )
    return tuple(map(int, parts))


def _column_types(**names_by_type: list[str] | None) -> dict[str, str] | None:
    types: dict[str, str] = {}
    for kind, names in names_by_type.items():
        for name in names or ():
            if types.setdefault(name, kind) != kind:
                raise BadParameter(f"column {name!r} cannot be both {types[name]} and {kind}.")
    return types or None


def _number_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _class_weights(given: list[str] | None) -> str | dict[str, float] | None:
    if not given or given == ["balanced"]:
        return "balanced" if given else None
    weights = {}
    for pair in given:
        label, mark, text = pair.rpartition("=")
        weight = _number_or_name(text)
        if not mark or isinstance(weight, str):
            raise BadParameter(
                f"give balanced alone, or pairs such as yes=5, not {pair!r}.", param_hint="--class-weight"
            )
        weights[label] = weight
    return weights


def train(
    data: options.Data,
    target: Annotated[str, Option(metavar="NAME|first|last", help="The column to predict.")],
    out: options.Out,
    test: Annotated[
        Path | None, Option(metavar="FILE", help="Rows to score the model on. [default: a fifth of DATA]")
    ] = None,
    validation: Annotated[
        Path | None, Option(metavar="FILE", help="Rows to choose the epoch on. [default: some of DATA]")
    ] = None,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="Hold out whole groups of rows, such as those of one person.")
    ] = None,
    time: Annotated[str | None, Option(metavar="COLUMN", help="Hold out the latest rows by this column.")] = None,
    weight: Annotated[str | None, Option(metavar="COLUMN", help="A column that says how much each row counts.")] = None,
    scoring: Annotated[
        str | None, Option(metavar="NAME", help="A scorer such as roc_auc, to choose the epoch. [default: the loss]")
    ] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="A page of scores and charts to write.")] = None,
    ensemble: Annotated[
        bool, Option("--ensemble", help="Train many networks at once and weight them, for a better model.")
    ] = False,
    members: Annotated[
        int | None, Option(metavar="N", min=1, help="Of the ensemble. [default: 32 on a GPU, and 8 on a CPU]")
    ] = None,
    ignore: Annotated[list[str] | None, Option(metavar="COLUMN", help="A column to leave out. Repeatable.")] = None,
    number: Annotated[list[str] | None, Option(metavar="COLUMN", help="A column of numbers. Repeatable.")] = None,
    category: Annotated[list[str] | None, Option(metavar="COLUMN", help="A column of categories. Repeatable.")] = None,
    date: Annotated[list[str] | None, Option(metavar="COLUMN", help="A column of dates. Repeatable.")] = None,
    trend: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column of dates whose trend goes on. Repeatable.")
    ] = None,
    text: Annotated[list[str] | None, Option(metavar="COLUMN", help="A column of free text. Repeatable.")] = None,
    pretrained: Annotated[
        str | None, Option(metavar="NAME|FOLDER", help="A model that also gives each --text a vector.")
    ] = None,
    missing: Annotated[
        list[str] | None, Option(metavar="MARK", help="Another mark for a missing value. Repeatable.")
    ] = None,
    not_missing: Annotated[
        list[str] | None, Option(metavar="WORD", help="A usual mark, such as NA, that is a category here. Repeatable.")
    ] = None,
    day_first: options.DayFirst = None,
    task: Annotated[str, Option(metavar="auto|classification|regression", help="auto goes by the target.")] = "auto",
    loss: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Of a regression: squared_error, absolute_error, huber, quantile, poisson, gamma or tweedie.",
        ),
    ] = None,
    quantile: Annotated[
        list[float] | None, Option(metavar="Q", help="A quantile to predict, such as 0.9. Repeatable.")
    ] = None,
    power: Annotated[float | None, Option(metavar="P", help="Of the Tweedie loss, from 1 to 2. [default: 1.5]")] = None,
    log_target: Annotated[bool, Option("--log-target", help="Learn log(1 + y), and predict in y's units.")] = False,
    label_separator: Annotated[
        str | None, Option(metavar="MARK", help="A row has several labels, with this between them in its target.")
    ] = None,
    pos_label: Annotated[
        str | None, Option(metavar="LABEL", help="The positive one of two classes. [default: the rarer]")
    ] = None,
    class_weight: Annotated[
        list[str] | None, Option(metavar="balanced|LABEL=W", help="How much a class counts. Repeatable.")
    ] = None,
    threshold: Annotated[
        str | None,
        Option(metavar="P|NAME", help="Predict the positive class from this probability, or tune it for a scorer: f1."),
    ] = None,
    calibrate: Annotated[bool, Option("--calibrate", help="Fit the probabilities to the held-out rows.")] = False,
    header: options.Header = None,
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    skip_lines: options.SkipLines = None,
    sheet: options.Sheet = None,
    plain: Annotated[
        bool, Option("--plain", help="Dense ReLU layers alone, with Adam at a constant 0.001 and no dropout.")
    ] = False,
    hidden: Annotated[str | None, Option(metavar="N,N,...", help="The hidden layers. [default: by the rows]")] = None,
    activation: Annotated[
        str | None, Option(metavar="relu|gelu|silu|tanh|sigmoid", help="Of the hidden layers. [default: silu]")
    ] = None,
    dropout: Annotated[
        float | None, Option(metavar="RATE", help="After each hidden layer. [default: by the task and rows]")
    ] = None,
    epochs: Annotated[
        int | None, Option(metavar="N", min=1, help="The most passes over the rows. [default: by their number]")
    ] = None,
    batch_size: Annotated[
        int | None, Option(metavar="N", min=1, help="Rows in each step. [default: by their number]")
    ] = None,
    learning_rate: Annotated[
        float | None, Option(metavar="RATE", help="Adam's peak rate. [default: by the width]")
    ] = None,
    weight_decay: Annotated[
        float | None, Option(metavar="RATE", help="AdamW's. [default: by the task and rows]")
    ] = None,
    early_stopping: Annotated[
        bool | None, Option(help="Validate on a tenth of the rows, and keep the best epoch. [default: from 200 rows]")
    ] = None,
    checkpoint: options.Checkpoint = None,
    resume: options.Resume = False,
    max_seconds: options.MaxSeconds = None,
    target_loss: options.TargetLoss = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="Decides the splits, weights and shuffles.")] = 0,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    deterministic: options.Deterministic = False,
    memory_budget: options.MemoryBudget = None,
    as_json: options.Json = False,
) -> None:
    """Train a classifier or a regressor on a table, save it, and score it."""
    from hotloop.tables.commands import training
    from hotloop.tables.commands.problem import Roles
    from hotloop.tables.files.csv_reader import CsvOptions

    of_one_network = {
        "--plain": plain or None,
        "--activation": activation,
        "--dropout": dropout,
        "--learning-rate": learning_rate,
        "--early-stopping": early_stopping,
        "--memory-budget": memory_budget,
    }
    for flag in (flag for flag, value in of_one_network.items() if ensemble and value is not None):
        raise InputError(f"{flag} is for one network, and does not go with --ensemble.")
    if members is not None and not ensemble:
        raise InputError("--members needs --ensemble.")
    settings = {
        "members": members,
        "hidden_layer_sizes": None if hidden is None else _widths(hidden),
        "column_types": _column_types(
            ignored=ignore, number=number, category=category, date=date, trend=trend, text=text
        ),
        "pretrained": pretrained,
        "missing_values": missing,
        "date_order": None if day_first is None else "day" if day_first else "month",
        "plain": plain or None,
        "activation": activation,
        "dropout": dropout,
        "max_iter": epochs,
        "batch_size": batch_size,
        "learning_rate_init": learning_rate,
        "early_stopping": early_stopping,
        "scoring": scoring,
        "weight_decay": weight_decay,
        "quantile": quantile and (quantile[0] if len(quantile) == 1 else tuple(sorted(quantile))),
        "power": power,
        "loss": loss or ("quantile" if quantile else "tweedie" if power is not None else None),
        "log_target": log_target or None,
        "pos_label": pos_label,
        "class_weight": _class_weights(class_weight),
        "threshold": threshold and _number_or_name(threshold),
        "calibrate": calibrate or None,
        "random_state": seed,
        "device": device,
        "precision": precision,
        "deterministic": deterministic,
        "memory_budget": memory_budget,
    }
    given = {name: value for name, value in settings.items() if value is not None}
    reading = CsvOptions(header, delimiter, decimal, encoding, skip_lines, tuple(not_missing or ()), sheet=sheet)
    run = {"checkpoint": checkpoint, "resume": resume, "max_seconds": max_seconds, "target_loss": target_loss}
    files: dict[str, Any] = {"target": target, "test": test, "report": report, "options": reading}
    files["roles"] = Roles(validation, group, time, weight, label_separator)
    result = training.train(data, out, **files, task=task, ensemble=ensemble, settings=given, run=run, say=say)
    if not ensemble and not plain:
        say("--ensemble trains many networks at once, which mostly gives a better model")
    if as_json:
        print_json(result)
    else:
        print_result(f"test: {metrics_line(result['test']) or 'too few rows to hold any out'}")
