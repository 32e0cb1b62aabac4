"""The values of a study's terms, weights and offset in one table."""

from collections.abc import Mapping

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.errors import InputError
from unpooled.formula.nodes import Expression, Level, Variable, evaluate
from unpooled.tables.column import Column
from unpooled.tables.spelling import name_key
from unpooled.tables.table import Matrix, Table
from unpooled.text import counted, quoted

LARGEST_WEIGHT = 1e10
_LEAST_TOP_WEIGHT = 1e-30


def numbers_in(column: Column, use: str) -> Floats:
    if (kind := column.as_codes().kind()) in ("text", "yesno"):
        raise InputError(f"{column.title} holds text, and {use} needs numbers. Recode it.")
    return column.dates() if kind == "date" else column.numbers()


def term_values(
    table: Table | Matrix,
    expression: Expression,
    name: str,
    bounds: Mapping[str, tuple[float, float]] | None = None,
) -> Floats:
    """Of an expression that holds no level. NaN where a cell is missing."""
    if isinstance(table, Matrix):
        raise InputError(f"{table.source} has no named columns, which {name} needs.")
    ranges = {name_key(column): own for column, own in (bounds or {}).items()}

    def look_up(leaf: Variable | Level) -> Floats:
        values = numbers_in(table.require(leaf.name, name), name)
        return values.clip(*ranges.get(name_key(leaf.name), (-np.inf, np.inf)))

    values = evaluate(expression, look_up)
    refuse_infinite(table, np.isinf(values), name)
    return values


def refuse_infinite(table: Table, odd: Flags, name: str, start: int = 0) -> None:
    if odd.any():
        raise InputError(
            f"{table.source}, {table.where(start + int(odd.argmax()))}: {name} has no finite "
            f"value, as in {counted(int(odd.sum()), 'row')} in all. Correct the cell, leave such "
            "rows out with --where, or change the term, as in log(x + 1)."
        )


def refuse_cells(column: Column, odd: Flags, fault: str) -> None:
    if odd.any():
        option = quoted(f"{column.name_in_file or column.name}=CODE")
        cure = f"it; if it stands for a missing cell, pass it to --missing-values as {option}"
        cure = "the cells that it is derived from" if column.derived_from else cure
        raise InputError(f"{column.where(int(odd.argmax()))}: {fault}. Correct {cure}.")


def weights_in(column: Column) -> Floats:
    weights = numbers_in(column, "--weights")
    odd = (weights < 0) | (weights > LARGEST_WEIGHT)
    refuse_cells(column, odd, f"a weight must be from 0 to {LARGEST_WEIGHT:.0e}")
    if 0 < np.nanmax(weights, initial=0) < _LEAST_TOP_WEIGHT:
        raise InputError(
            f"{column.title}: every weight is under {_LEAST_TOP_WEIGHT:.0e}, which is too small to "
            "compute with. Multiply them by one factor at all parties."
        )
    return weights
