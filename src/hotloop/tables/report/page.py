"""`hotloop train --report`: the sections of the page."""

from pathlib import Path
from typing import TYPE_CHECKING

from hotloop.scoring.classes import Classes
from hotloop.scoring.report import sections as common
from hotloop.scoring.report.markup import Markup, section, table, write_page
from hotloop.tables.columns.column import Hints
from hotloop.tables.fitted import Ensemble
from hotloop.tables.held_out.arguments import weights_to_score
from hotloop.tables.predictor import Predictor
from hotloop.tables.report.importance import permutation_importance
from hotloop.tables.report.labels import class_sections, label_set_sections
from hotloop.tables.report.numbers import number_sections
from hotloop.tables.targets import LabelSets, Numbers

if TYPE_CHECKING:
    from hotloop.tables.commands.problem import Problem

_MOST_COLUMNS_SHOWN = 30
_MOST_MEMBERS_SHOWN = 12


def write_report(path: Path, predictor: Predictor, problem: "Problem", caveat: str) -> None:
    """`caveat` is what a reader must know about the test rows, if anything."""
    fitted = predictor.fitted
    X, y = problem.X_test, problem.y_test
    history, target = fitted.history, fitted.target
    loss = f"standardized {target.loss_in_words}" if isinstance(target, Numbers) else "log loss"
    sections = [common.learning_curves(history.losses, history.validation_losses, history.kept_epoch, loss)]
    if len(y):
        matrix = fitted.preparation.apply(X, warn=False)
        outputs = predictor.pieces_of(matrix)
        tested = common.Truth(y, problem.test_weights)
        known = common.Truth(problem.y, weights_to_score(problem.target.weight, problem.X, Hints()))
        if isinstance(target, Classes):
            scores, *others = class_sections(target, outputs, lambda x: predictor.pieces_of(matrix[x]), tested, known)
        elif isinstance(target, LabelSets):
            scores, *others = label_set_sections(target, outputs, tested, known)
        else:
            scores, *others = number_sections(target, outputs, tested, known)
        sections = [scores, *sections, *others]
        sections.append(_importance(*permutation_importance(predictor, X, y), loss))
    if fitted.ensemble:
        sections.append(_members(fitted.ensemble))
    columns = [(column.name, column.kind, column.note) for column in fitted.preparation.columns]
    sections.append(section("Columns", "What was done with each.", table(("Column", "Type", ""), columns, "words")))

    title = f"{problem.task.capitalize()} of {problem.target.name}"
    how = ", which are the latest" if problem.about.time else ", of other groups" if problem.about.groups else ""
    how = how if X.source == problem.X.source else ""
    trained = len(problem.y) + problem.other_rows
    rows = f"{Path(problem.X.source).name}: {trained:,} rows for training, and {len(y):,} others for the test{how}."
    if problem.test_weights is not None:
        rows += f" Scores and curves are weighted by {problem.target.weight}, and all else counts each row once."
    write_page(path, title, f"{rows} {caveat}".strip(), sections)


def _members(ensemble: Ensemble) -> Markup:
    kept = sorted((x for x in ensemble.members if x["share"]), key=lambda x: -x["share"])
    diverged = sum(x["validation_loss"] is None for x in ensemble.members)
    scores = ", ".join(f"{name} {score:.4g}" for name, score in ensemble.out_of_fold.items())
    note = f"{len(kept)} of {len(ensemble.members)} were kept" + (f", and {diverged} diverged" if diverged else "")
    heads = {"share": "Share", "fold": "Fold", "learning_rate": "Rate", "weight_decay": "Decay", "dropout": "Dropout"}
    heads |= {"kept_epoch": "Epoch", "validation_loss": "Loss"}
    rows = [[f"{member[name]:.3g}" for name in heads] for member in kept[:_MOST_MEMBERS_SHOWN]]
    note += f". Out of fold: {scores}." + (f" These {len(rows)} count most." if len(rows) < len(kept) else "")
    return section("Members", note, table(list(heads.values()), rows))


def _importance(rises: dict[str, float], count: int, loss: str) -> Markup:
    largest = max(*rises.values(), 1e-12)
    rows = [
        (name, f"{rise:.4f}", Markup(f'<div class="bar" style="width: {max(rise, 0) / largest:.1%}"></div>'))
        for name, rise in list(rises.items())[:_MOST_COLUMNS_SHOWN]
    ]
    note = f"The rise in {loss} on {count:,} test rows when a column is shuffled."
    if len(rows) < len(rises):
        note += f" These are the first {len(rows)} of {len(rises):,} columns."
    return section("Permutation importance", note, table(("Column", "Rise", ""), rows))
