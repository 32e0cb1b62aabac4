"""Harrell's concordance on the held-out rows.

Who sends what: in the clear, each party adds its concordant and comparable pairs to a masked sum,
so only pairs within a party count. For `mpc`, see `protocols.secure_concordance`.

Who learns what: in the clear, the first party learns the two sums. Otherwise only the share is
opened, rounded.

Assumes: as for `protocols.secure` and `protocols.masked_sum`.
"""

from typing import Any

import numpy as np

from unpooled.arrays import Floats
from unpooled.evidence import Validation
from unpooled.privacy.releases import HeldOutTotals
from unpooled.protocols.masked_sum import gather
from unpooled.protocols.party import Party
from unpooled.protocols.secure import securely
from unpooled.protocols.secure_concordance import Concordance, concordance_inputs
from unpooled.protocols.validation import warn_of_suppression
from unpooled.stats.concordance import concordant_pairs, harrell_index
from unpooled.stats.metrics import reported


async def joint_concordance(
    party: Party[Any], risks: Floats, times: Floats, events: Floats
) -> Validation | None:
    """Return the concordance over all parties' held-out rows, or None if a guard refuses."""
    fewest = party.study.min_count
    if party.study.privacy.uses_engine:
        about = "secret shares of each held-out row's time, event and risk"
        inputs = concordance_inputs(risks, times, events)
        found = await securely(party, Concordance(min_count=fewest), inputs, Validation, about)
    else:
        sums = np.array([len(risks), events.sum(), *concordant_pairs(risks, times, events)])
        scope, about = party.next_round("holdout"), "the held-out rows, events and concordant pairs"
        total, _ = await gather(scope, "pairs", lambda: HeldOutTotals(sums, rows=len(risks)), about)
        found = Validation(0, {})
        if total is not None:
            index = harrell_index(total[2], total[3], total[1], fewest)
            found = Validation(round(total[0]), reported({"concordance": index}))
        found = await scope.announce(
            "metrics", Validation, found, "the concordance on held-out rows"
        )
        if not found.metrics:
            party.listener.warn(
                "There is no concordance: a party holds out too few rows for its guard."
            )
            return None
    warn_of_suppression(party, found.metrics)
    return found
