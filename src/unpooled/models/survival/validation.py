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
from unpooled.arrays.scan import Segments
from unpooled.evidence import Validation
from unpooled.mpc.arithmetic import nearest
from unpooled.mpc.engine import Engine
from unpooled.mpc.job import Inputs, Program
from unpooled.mpc.secret import Secret, concatenate
from unpooled.mpc.shares import Input
from unpooled.mpc.sorting import KEY_BITS, merged, order_keys, repeats
from unpooled.privacy.releases import HeldOutTotals
from unpooled.protocols.decisions.arithmetic import SecureArithmetic
from unpooled.protocols.decisions.joint import whole
from unpooled.protocols.masked_sum import gather
from unpooled.protocols.party import Party
from unpooled.protocols.secure import securely
from unpooled.protocols.validation import warn_of_suppression
from unpooled.stats.concordance import concordant_pairs

_BINS, _STEPS = 128, 10_000


class Concordance(Program, frozen=True, kw_only=True):
    min_count: int

    def run(self, engine: Engine, inputs: Inputs) -> Validation:
        engine.opened.enter("row counts")
        runs, arithmetic = [len(own["rows"]) for own in inputs], SecureArithmetic(engine)
        if (rows := sum(runs)) < max(self.min_count, 2):
            return Validation(rows, {"concordance": None})
        parts = concatenate([own["rows"] for own in inputs])
        times, events, risks = parts[:, :1].scaled(32) + parts[:, 1:2], parts[:, 2:3], parts[:, 3:]
        # By rising time with events first, and then by falling risk.
        keys = (2 * times - events).scaled(KEY_BITS) - risks
        keys, events, risks = merged([keys, events, risks], runs)
        moments = keys + risks
        upto = risks < _edges(concatenate([own["risks"] for own in inputs]), runs)
        lower = concatenate([0 * events, upto, 0 * events + 1], axis=1)
        holds = lower[:, 1:] - lower[:, :-1]
        beaten = lower[:, 1:] + lower[:, :-1]  # twice, by a row of each bin; a tie counts once
        later = np.cumsum(beaten[::-1], axis=0)[::-1] - beaten
        doubled = (holds * later).sum(axis=1).reshape(-1, 1)
        # Events at one time are no pair. They lie in falling risk, so all have counted as right.
        same = repeats(concatenate([moments, moments + upto.sum(axis=1).reshape(-1, 1)], axis=1))
        counts = Segments(same).running_sums(same)
        tied, alike = counts[:, :1], counts[:, 1:]
        right = (events * (doubled - 2 * tied + alike)).sum()
        pairs = (events * (np.arange(rows)[::-1, np.newaxis] - tied)).sum()
        scale = -rows.bit_length()
        share = arithmetic.share(right.scaled(scale - 1), arithmetic.inverse(pairs.scaled(scale)))
        enough = (events.sum() > self.min_count - 1) * (pairs > 0)
        step = float(engine.open("holdout metrics", enough * (1 + nearest(share * _STEPS))))
        return Validation(rows, {"concordance": (step - 1) / _STEPS if step else None})


def _edges(risks: Secret, runs: list[int]) -> Secret:
    """Return the rising risks at which bins begin. A risk that many rows share has its own bin.

    The bins are narrowest at the highest risks, where rare events are.
    """
    (ordered,), rows = merged([risks], runs), len(risks)
    ranks = np.arange(1, min(_BINS, rows))
    above = ranks + max(rows - _BINS, 0) * ranks**2 // _BINS**2
    edges = ordered[rows - above[::-1]]
    return (edges + repeats(edges)).T


def _concordance_inputs(risks: Floats, times: Floats, events: Floats) -> dict[str, Input]:
    keys, halves = order_keys(risks), np.divmod(times.view(np.uint64), np.uint64(2**32))
    rows = np.column_stack([*halves, events, keys])[np.lexsort((-keys, -events, times))]
    return {"rows": whole(rows), "risks": whole(np.sort(keys)[:, np.newaxis])}


async def joint_concordance(
    party: Party[Any], risks: Floats, times: Floats, events: Floats
) -> Validation | None:
    fewest = party.study.min_count
    if party.study.privacy.uses_engine:
        about = "secret shares of each held-out row's time, event and risk"
        own = _concordance_inputs(risks, times, events)
        found = await securely(party, Concordance(min_count=fewest), own, Validation, about)
    else:
        sums = np.array([len(risks), events.sum(), *concordant_pairs(risks, times, events)])
        scope, about = party.next_round("holdout"), "the held-out rows, events and concordant pairs"
        total, _ = await gather(scope, "pairs", lambda: HeldOutTotals(sums, rows=len(risks)), about)
        found = Validation(0, {})
        if total is not None:
            share = float(total[2] / total[3]) if total[3] and total[1] >= fewest else None
            found = Validation(round(total[0]), {"concordance": share})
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
