"""Telling a party, and nobody else, that one of its columns seems to be in other units.

Who sends what: each party finds the typical size of each numeric column, to about 9%. Under `mpc`
it hands in shares of those with a random bit for each, and the engine opens each party's verdicts
masked by that party's bits. At `guarded` and `basic` the sizes go into a masked sum. Under `dp`
nothing is sent, and a party goes by the columns' bounds.

Who learns what: under `mpc`, each party learns one bit a column, whether its own size stands apart.
Otherwise all learn the mean and variance of the parties' sizes.

Assumes: as for `protocols.secure` and `protocols.masked_sum`.
"""

import secrets
from typing import Any

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Figure, Findings
from unpooled.mpc.job import Inputs, Program
from unpooled.mpc.opened import UNSTATED, Opening
from unpooled.mpc.secret import stack
from unpooled.mpc.shares import Input
from unpooled.privacy.releases import ColumnTotals
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.link import malformed
from unpooled.protocols.masked_sum import masked_sum
from unpooled.protocols.party import Party
from unpooled.protocols.secure import securely
from unpooled.schema.sizes import measured_columns, misfit_to_bounds, size_of
from unpooled.text import roughly

_ABOUT = "the typical size of each numeric column"
_CHECK = "Check that all parties give it in the same units."

UNIT_CHECKS = Opening(
    "unit checks",
    "For each numeric column, whether a party's typical size stands apart from the others'. Only "
    "that party can read it.",
    UNSTATED,
)


async def compare_units(party: Party[Any], table: AgreedTable, log_offset: bool) -> None:
    """Warn this party of each column that is far larger or smaller here than at most others."""
    study, warn, source = party.study, party.listener.warn, table.local.table.source
    columns = list(measured_columns(table.local, table.schema, study, log_offset))
    if not (columns and party.others):
        return
    if study.privacy.adds_noise:
        for column in columns:
            if misfit := misfit_to_bounds(column):
                warn(f"{source}, {column.name} {misfit}. {_CHECK}")
        return
    sizes = [size_of(column, study.min_count) for column in columns]
    steps, margins, counts = np.array(sizes, np.float64).T
    terms = np.array([counts, counts * steps, counts * steps**2, steps, margins])
    if study.privacy.uses_engine:
        apart = await _in_secret(party, terms)
    else:
        total = await masked_sum(
            party.opening, "sizes", lambda: ColumnTotals(terms[:3].ravel()), _ABOUT
        )
        apart = _stands_apart(terms, np.rint(total).reshape(3, -1)) > 0
    for column, size, is_apart in zip(columns, sizes, apart, strict=True):
        if is_apart:
            warn(
                f"{source}, {column.name} has a typical size of {roughly(size.typical)} "
                f"here, and a very different one at other parties. {_CHECK}"
            )


def _stands_apart(terms: Any, total: Any) -> Any:
    """Return 1 where a size is beyond its margin from the others' mean, and they mostly agree.

    Beside one party in other units, the rest are no further from that mean than its standard
    deviation. Both sides of each test are multiplied by the number of others, so all are integers.
    """
    others, sums, squares = (total[k] - terms[k] for k in range(3))
    distance, margin = others * terms[3] - sums, others * terms[4]
    squared, variance = distance * distance, others * squares - sums * sums
    return (margin * margin < squared) * (7 * variance < 4 * squared)


class CompareSizes(Program, frozen=True, kw_only=True):
    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        """Find each party's verdicts, each XOR a bit that only that party knows."""
        sizes = stack([party["sizes"] for party in inputs], axis=1)
        apart = _stands_apart(sizes, sizes[:3].sum(axis=1)[:, np.newaxis])
        masks = stack([party["masks"] for party in inputs])
        return Findings.of(Figure(UNIT_CHECKS, apart + masks - 2 * (apart * masks)))


async def _in_secret(party: Party[Any], terms: Floats) -> Flags:
    drawn = party.opening.record(
        "size-masks", list[int], lambda: [secrets.randbits(1) for _ in terms[0]]
    )
    masks = np.array(drawn, np.float64)
    inputs = {"sizes": Input(terms, 0), "masks": Input(masks, 0)}
    masked = await securely(party, CompareSizes(), inputs, np.ndarray, f"secret shares of {_ABOUT}")
    if masked.shape != (len(party.names), len(masks)):
        raise malformed(party.roles[0])
    return np.asarray(masked[party.index] != masks)
