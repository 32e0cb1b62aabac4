"""Cells that an offset carries into a least-squares model.

Such a model is one of the label less the offset. If the equations fix that for one row, or its sum
over a level in which only one row has an offset, then the digits that the label cannot have are
the offset's. The attacker knows the model's terms, and any cell that the offset is not linear in.
"""

from collections.abc import Collection, Iterator

import numpy as np

from unpooled.arrays import Flags, Floats, Indices
from unpooled.audit.attempt import OUT_OF_WORK, Allowance
from unpooled.audit.results.claims import Claim, Found, NotTried, cell_of, one_row
from unpooled.audit.results.labels import linear_fits, work_of
from unpooled.audit.results.run import Seen
from unpooled.audit.results.score_equations import OpenedFit
from unpooled.audit.results.unpacking import Part, Unpacker
from unpooled.formula.nodes import Expression, Operation, Variable, columns_in, evaluate
from unpooled.schema.party_table import among

_ERRORS = 4  # standard errors, within which the true sum is taken to lie
_NEGLIGIBLE = 1e-6  # beside the largest offset of a level


def from_offsets(seen: Seen, allowance: Allowance) -> Found:
    offset, fit = seen.model.schema.offset, next(linear_fits(seen), None)
    if not offset or not isinstance(fit, Seen) or not OpenedFit(fit).objective.loss.has_scale:
        return
    packed: list[str] = []
    for column in columns_in(offset):
        is_known = among([seen.label, *(own.name for own in seen.model.schema.columns)], column)
        packed += [column] * (not is_known and _degree(offset, [*packed, column]) == 1)
    if not packed:
        return
    if not allowance.spend(work_of(seen)):
        yield NotTried(OUT_OF_WORK)
        return
    base, *moved = (_offsets(seen, offset, packed, column) for column in (None, *packed))
    slopes, equations = np.array(moved).T - base[:, np.newaxis], OpenedFit(seen).equations(base)
    label, whole = seen.scale(seen.label), frozenset([seen.label, *packed])
    for row, rows in _groups(seen, slopes, equations.labels()[1] < equations.spread / 3):
        total, error = equations.total(rows)
        sums = label._replace(low=len(rows) * label.low, high=len(rows) * label.high)
        parts = [Part.of(seen.label, sums, 1.0)]
        parts += [Part.of(c, seen.scale(c), -k) for c, k in zip(packed, slopes[row], strict=True)]
        if (unpacker := Unpacker.of(parts, 1, allowance)) is None:
            yield NotTried(OUT_OF_WORK)
            continue
        finest = min(abs(k) * seen.scale(c).step for c, k in zip(packed, slopes[row], strict=True))
        reach = max(_ERRORS * error, min(finest, label.step) / 4)
        found = unpacker.cells(total - reach, total + reach)
        if len(rows) > 1:
            found.pop(seen.label, None)
        if cells := [cell_of(seen, column, value) for column, value in found.items()]:
            yield Claim(seen.name, one_row(seen.name, row), cells, whole)


def _groups(seen: Seen, slopes: Floats, alone: Flags) -> Iterator[tuple[int, Indices]]:
    """Yield each row whose offset might be read, with the rows that are added up with it."""
    sizes, design = np.abs(slopes).max(axis=1), seen.granted.design
    for row in np.flatnonzero(alone * sizes).tolist():
        yield row, np.array([row])
    levels = [
        column == value for column in design.T if len(set(column)) < 3 for value in set(column)
    ]
    for rows in map(np.flatnonzero, np.unique(levels, axis=0)):
        live = rows[sizes[rows] > _NEGLIGIBLE * sizes[rows].max()]
        if len(live) == 1 and not alone[live[0]]:
            yield int(live[0]), rows


def _offsets(seen: Seen, offset: Expression, packed: Collection[str], unit: str | None) -> Floats:
    """Return the others' offsets if their packed cells were 0, but for a 1 in the column `unit`."""
    return evaluate(
        offset,
        lambda leaf: (
            np.full(len(seen.granted), float(leaf.name == unit))
            if leaf.name in packed
            else seen.granted.cells(leaf.name)
        ),
    )


def _degree(expression: Expression, columns: Collection[str]) -> int:
    """Return 0 if an expression is free of these columns, 1 if it is linear in them, else more."""
    if not set(columns_in(expression)) & set(columns):
        return 0
    if not isinstance(expression, Operation):
        return 1 if isinstance(expression, Variable) else 2
    degrees = [_degree(operand, columns) for operand in expression.operands]
    if expression.operator in ("+", "-"):
        return max(degrees)
    if expression.operator == "*":
        return sum(degrees)
    return degrees[0] if expression.operator == "/" and not degrees[1] else 2
