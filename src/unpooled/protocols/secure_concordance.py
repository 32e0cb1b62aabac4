"""Harrell's concordance, worked out in secret. See `secure_validation`.

Each party hands in shares of each row's time, event and risk. The rows are merged in secret and
binned by the rank of their risk, so pairs across parties count too.
"""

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
from unpooled.privacy.disclosure.outside import is_short
from unpooled.protocols.metric_check import SMALL_SPREAD, Verdict, reported_rows
from unpooled.protocols.metric_findings import metric_figure, opened_metrics
from unpooled.stats.concordance import binned_pairs, harrell_index

_BINS = 128


class Concordance(Program, frozen=True, kw_only=True):
    min_count: int

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        engine.opened.enter(ROW_COUNTS)
        inputs = [party for party in inputs if party]
        sizes = [len(party["rows"]) for party in inputs]
        rows, shown_rows = sum(sizes), reported_rows(sizes, self.min_count)
        if rows < 2:
            return Findings.public(Validation(shown_rows, {"concordance": None}))
        moments, events, risks, rising_risks = _merged(inputs)
        concordant, comparable = binned_pairs(events, moments, risks < _edges(rising_risks))
        index = harrell_index(concordant, comparable.within(0, rows**2 / 2), events.sum(), 1)
        metrics, verdicts = {"concordance": index}, {}
        if self.min_count > 1:
            by_party = stack([party["rows"][:, 2].sum() for party in inputs])
            # A typical event is compared with half of the rows. Counting the events by their pairs
            # defeats a party that adds rows to be compared with one outside event alone.
            worth = comparable / (rows / (2 * SMALL_SPREAD))
            verdicts["concordance"] = Verdict(is_short(by_party, self.min_count), worth)
        return Findings.of(
            metric_figure(metrics, verdicts),
            lambda opened: Validation(shown_rows, opened_metrics(metrics, opened)),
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
