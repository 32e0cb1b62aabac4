"""Harrell's concordance on the held-out rows.

Who sends what: in the clear, each party adds its concordant and comparable pairs to a masked sum,
so only pairs within a party count. Under `mpc` it hands in shares of each row's time, event and
risk. The rows are merged in secret and binned by the rank of their risk, and all pairs count.

Who learns what: in the clear, the first party learns the two sums. Otherwise only the share is
opened, rounded.

Assumes: as for `protocols.secure` and `protocols.masked_sum`.
"""

from typing import Any

import numpy as np

from unpooled.arrays import Floats
from unpooled.evidence import Validation
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Findings
from unpooled.mpc.job import Inputs, Program
from unpooled.mpc.opened import ROW_COUNTS
from unpooled.mpc.secret import Secret, concatenate, stack
from unpooled.mpc.shares import Input
from unpooled.mpc.sorting import KEY_BITS, merged, order_keys, repeats
from unpooled.privacy.releases import HeldOutTotals
from unpooled.protocols.masked_sum import gather
from unpooled.protocols.metric_findings import metric_figures, opened_metrics
from unpooled.protocols.party import Party
from unpooled.protocols.secure import securely
from unpooled.protocols.validation import warn_of_suppression
from unpooled.stats.concordance import binned_pairs, concordant_pairs, harrell_index
from unpooled.stats.metrics import reported

_BINS = 128


class Concordance(Program, frozen=True, kw_only=True):
    min_count: int

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        engine.opened.enter(ROW_COUNTS)
        rows = sum(len(party["rows"]) for party in inputs)
        if rows < max(self.min_count, 2):
            return Findings.public(Validation(rows, {"concordance": None}))
        moments, events, risks, rising_risks = _merged(inputs)
        concordant, comparable = binned_pairs(events, moments, risks < _edges(rising_risks))
        index = harrell_index(
            concordant, comparable.within(0, rows**2 / 2), events.sum(), self.min_count
        )
        metrics = {"concordance": index}
        return Findings(
            metric_figures(metrics),
            lambda opened: Validation(rows, opened_metrics(metrics, opened["metrics"])),
        )


def _merged(inputs: Inputs) -> tuple[Secret, Secret, Secret, Secret]:
    """Return the moments, events and risks as `binned_pairs` wants them, and the sorted risks."""
    table = concatenate([party["rows"] for party in inputs])
    high, low, events, risks, rising_risks = (table[:, k : k + 1] for k in range(5))
    moments = (2 * (high.scaled(32) + low) - events).scaled(KEY_BITS)
    by_time = concatenate([moments - risks, events, risks], axis=1)
    by_risk = concatenate([rising_risks] * 3, axis=1)
    (both,) = merged([stack([by_time, by_risk], axis=1)], [len(party["rows"]) for party in inputs])
    keys, events, risks = (both[:, 0, k : k + 1] for k in range(3))
    return keys + risks, events, risks, both[:, 1, :1]


def _edges(rising_risks: Secret) -> Secret:
    """Return the risks at which bins begin. A risk that many rows share has its own bin.

    The bins are narrowest at the highest risks, where rare events are.
    """
    rows = len(rising_risks)
    ranks = np.arange(1, min(_BINS, rows))
    above = ranks + max(rows - _BINS, 0) * ranks**2 // _BINS**2
    edges = rising_risks[rows - above[::-1]]
    return (edges + repeats(edges)).T


def concordance_inputs(risks: Floats, times: Floats, events: Floats) -> dict[str, Input]:
    """Return the halves of each time, its event and its risk, and beside them the sorted risks."""
    keys, halves = order_keys(risks), np.divmod(times.view(np.uint64), np.uint64(2**32))
    rows = np.column_stack([*halves, events, keys])[np.lexsort((-keys, -events, times))]
    return {"rows": Input(np.column_stack([rows, np.sort(keys)]), 0)}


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
