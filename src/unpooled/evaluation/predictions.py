"""Predictions as columns, and columns as a file that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import InputError
from unpooled.evaluation.predict import inliers, predicted_codes
from unpooled.models.model import Model
from unpooled.runs.result import Result
from unpooled.schema.party_table import among
from unpooled.system.files import save_file
from unpooled.tables.table import Matrix, Table
from unpooled.text import escaped, quoted, spreadsheet_safe

Columns = dict[str, list[Any]]


def prediction_columns(model: Model, scores: Floats, threshold: float | None = None) -> Columns:
    classes, means = model.schema.label.classes, model.family.link.inverse(scores)
    if classes:
        codes = predicted_codes(scores) if threshold is None else means[:, 1] >= threshold
        predictions = [classes[code] for code in codes.tolist()]
    else:
        predictions = (means[:, 0] if model.study.supervised else inliers(scores)).tolist()
    columns = {"prediction": predictions}
    figures = {"score": scores} | ({"probability": means} if model.gives_probabilities else {})
    for name, values in figures.items():
        if len(classes) > 2:
            columns |= {f"{name}_{own}": values[:, k].tolist() for k, own in enumerate(classes)}
        else:
            columns[name] = values[:, -1].tolist()
    return columns | {name: risks.tolist() for name, risks in model.risks(scores).items()}


def kept_columns(table: Table | Matrix, names: Sequence[str], taken: Sequence[str]) -> Columns:
    """As text, to stand before the columns that are `taken`."""
    kept: Columns = {}
    for name in names:
        if isinstance(table, Matrix):
            raise InputError(f"{table.source} has no named columns. Leave out --keep.")
        if among(taken, (column := table.require(name, "--keep")).name):
            raise InputError(
                f"The result has a column {quoted(name)} of its own. Rename the file's."
            )
        kept[column.name] = column.as_written()
    return kept


def joint_predictions(results: list[Result]) -> Columns | None:
    """What joint scoring gave the label's holder, if it is among these parties."""
    for result in results:
        if (joint := result.scores) is not None:
            scores = np.array(joint.scores)
            columns = prediction_columns(result.model, scores)
            if joint.bands is None:
                return {"id": joint.ids} | columns
            if scores.shape[1] > 1:  # a band tells only how far the predicted class leads
                leads = scores.max(axis=1).tolist()
                columns = {"prediction": columns["prediction"], "score": leads}
            return {"id": joint.ids, "band": joint.bands, **columns}
    return None


def as_csv(columns: Columns) -> str:
    texts = {name: own for name, own in columns.items() if not isinstance(own[0], int | float)}
    cells = {cell for values in texts.values() for cell in values if isinstance(cell, str)}
    safe = {text: spreadsheet_safe(escaped(text)) for text in cells}
    columns = columns | {name: [safe.get(c, c) for c in values] for name, values in texts.items()}
    # A spreadsheet set to semicolons or tabs would split an unquoted label into new cells.
    splits = any(mark in text for text in (*safe, *columns) for mark in ";\t")
    quoting: Any = csv.QUOTE_NONNUMERIC if splits else csv.QUOTE_MINIMAL
    content = io.StringIO()
    writer = csv.writer(content, lineterminator="\n", quoting=quoting)
    writer.writerow(spreadsheet_safe(escaped(name)) for name in columns)
    writer.writerows(zip(*columns.values(), strict=True))
    return content.getvalue()


def save_table(path: Path, columns: Columns) -> None:
    """Write a workbook if the name ends in .xlsx, and otherwise CSV."""
    if path.suffix.lower() == ".xlsx":
        from unpooled.tables.write_workbook import workbook_bytes

        save_file(path, workbook_bytes(columns))
        return
    content = as_csv(columns)
    # Without the mark, Excel would take accented labels for Windows-1252.
    save_file(path, content.encode("utf-8" if content.isascii() else "utf-8-sig"))
