"""How many rows the parties left out in all, and why.

Who sends what: each party's count for each reason goes into a masked sum, or under `mpc` into the
job of `protocols.screening`. Under `dp` nothing is sent.

Who learns what: from a masked sum the first party gets the exact totals, and later tells all. With
two parties, or when all but one collude, those less their own counts are the remaining party's.

Assumes: parties follow the protocol.
"""

from typing import Any

import msgspec
import numpy as np

from unpooled.evidence import LeftOut
from unpooled.mpc.opened import Opening, Rule
from unpooled.privacy.releases import ColumnTotals
from unpooled.protocols.masked_sum import gather
from unpooled.protocols.party import Party
from unpooled.study.base import Study

ROWS_LEFT_OUT = Opening(
    "rows left out",
    "How many rows in all fail `--where`, have a weight of 0, have no outcome, or lack another "
    "cell; and which of those counts are rounded.",
    Rule(
        "A count is exact if it has k outside rows for every party. Otherwise only a party with k "
        "such rows counts, rounded up to a multiple of k, so none and a few look alike."
    ),
)


def possible_reasons(study: Study) -> list[str]:
    """List the fields of `LeftOut` that can be above 0 in this study."""
    applies = {
        "where": study.where is not None,
        "weight": study.weights is not None,
        "label": study.supervised,
        "missing": study.missing == "drop" or any(study.named_columns.values()),
    }
    return [reason for reason, can_apply in applies.items() if can_apply]


async def count_left_out(party: Party[Any], left_out: LeftOut) -> LeftOut | None:
    """Add up the rows that the parties left out. Only the first party gets the sums."""
    if party.study.privacy.adds_noise:
        return None
    values = np.array(msgspec.structs.astuple(left_out), float)
    about = "how many rows were left out, by reason"
    total, _ = await gather(party.opening, "left-out", lambda: ColumnTotals(values), about)
    return None if total is None else LeftOut(*map(round, total))
