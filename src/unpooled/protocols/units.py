"""Telling a party, and nobody else, that one of its columns seems to be in other units.

Who sends what: each party finds the typical size of each numeric column, to about 9%. Under `mpc`
it hands shares of those to `protocols.screening`, with a random bit for each, and the engine opens
each party's verdicts masked by that party's bits. At `guarded` and `basic` the sizes go into a
masked sum. Under `dp` nothing is sent, and a party goes by the columns' bounds.

Who learns what: under `mpc`, each party learns one bit a column, whether its own size stands apart.
Otherwise all learn the mean and variance of the parties' sizes.

Assumes: as for `protocols.secure` and `protocols.masked_sum`.
"""

import secrets
from typing import Any, NamedTuple

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.mpc.opened import Opening, Rule
from unpooled.privacy.releases import ColumnTotals
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.masked_sum import masked_sum
from unpooled.protocols.party import Party
from unpooled.schema.sizes import Measured, Size, measured_columns, misfit_to_bounds, size_of
from unpooled.text import roughly

_CHECK = "Check that all parties give it in the same units."

UNIT_CHECKS = Opening(
    "unit checks",
    "For each numeric column, whether a party's typical size stands apart from the others'. Only "
    "that party can read it.",
    Rule(
        "Another party counts only with 10 values that are not 0, or k if that is more. Its size "
        "is rounded to 9%, and does not depend on its largest or smallest value."
    ),
)


class Units(NamedTuple):
    """One party's numeric columns, with their typical sizes."""

    source: str
    columns: list[Measured]
    sizes: list[Size]

    @classmethod
    def of(cls, party: Party[Any], table: AgreedTable, log_offset: bool) -> "Units":
        columns = list(measured_columns(table.local, table.schema, party.study, log_offset))
        sizes = [size_of(column, party.study) for column in columns]
        return cls(table.local.table.source, columns, sizes)

    @property
    def terms(self) -> Floats:
        """For each column, three terms of the joint sums, and then its size and its margin."""
        steps, margins, counts = np.array(self.sizes, np.float64).T
        return np.array([counts, counts * steps, counts * steps**2, steps, margins])

    def draw_masks(self, party: Party[Any]) -> Floats:
        """Return a random bit for each column, which only this party knows."""
        drawn = party.opening.record(
            "size-masks", list[int], lambda: [secrets.randbits(1) for _ in self.columns]
        )
        return np.array(drawn, np.float64)

    def warn_of(self, party: Party[Any], stands_apart: Flags) -> None:
        for column, size, is_apart in zip(self.columns, self.sizes, stands_apart, strict=True):
            if is_apart:
                party.listener.warn(
                    f"{self.source}, {column.name} has a typical size of {roughly(size.typical)} "
                    f"here, and a very different one at other parties. {_CHECK}"
                )


async def compare_units(party: Party[Any], units: Units) -> None:
    """Without the engine, warn of each column that is far larger or smaller than at most others."""
    if not (units.columns and party.others):
        return
    if party.study.privacy.adds_noise:
        for column in units.columns:
            if misfit := misfit_to_bounds(column):
                party.listener.warn(f"{units.source}, {column.name} {misfit}. {_CHECK}")
        return
    terms, about = units.terms, "the typical size of each numeric column"
    total = await masked_sum(party.opening, "sizes", lambda: ColumnTotals(terms[:3].ravel()), about)
    units.warn_of(party, (leeway(terms, np.rint(total).reshape(3, -1)) < 0).all(axis=0))


def leeway(terms: Any, total: Any) -> Any:
    """Return two numbers that are both negative where a size stands apart from the others'.

    The first is negative if it lies beyond its margin from their mean, and the second if they
    mostly agree: beside one party in other units, the rest are no further from that mean than its
    standard deviation. Each test is multiplied by the number of others, so all are integers.
    """
    others, sums, squares = (total[k] - terms[k] for k in range(3))
    products = np.stack([others] * 3 + [sums]) * np.stack([terms[3], terms[4], squares, sums])
    lengths = np.stack([products[0] - sums, products[1]])
    squared, variance = lengths * lengths, products[2] - products[3]
    return np.stack([squared[1] - squared[0], 7 * variance - 4 * squared[0]])
