"""A party's rows in the order of their times, and the secret merge of all parties' rows.

A row is at risk after its entry, and up to and including its exit. Risk sets are sums from the last
time backwards, so an entry is one more record that takes its row out of the sum again.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from unpooled.arrays import Floats, Indices
from unpooled.models.survival.risk_sets import RiskSets, risk_order
from unpooled.mpc.job import Inputs
from unpooled.mpc.secret import Secret, concatenate
from unpooled.mpc.shares import Input
from unpooled.mpc.sorting import merged, repeats, sums_below


class Timeline(NamedTuple):
    """A record for each row's exit, and one for any entry, in `risk_order`."""

    rows: Indices  # to which the records belong
    strata: Floats
    times: Floats
    events: Floats
    signs: Floats  # 1 for an exit, and -1 for an entry

    @classmethod
    def of(cls, keys: Mapping[str, Floats], events: Floats) -> Self:
        """Order the rows by their `time`, and by any `entry` and `stratum`."""
        times = np.concatenate([keys["time"], keys.get("entry", [])])
        is_exit = np.arange(len(times)) < len(events)
        rows = np.arange(len(times)) - len(events) * ~is_exit
        strata, ended = keys.get("stratum", 0 * events)[rows], events[rows] * is_exit
        order = risk_order(strata, times, ended)
        return cls(rows[order], strata[order], times[order], ended[order], 2.0 * is_exit[order] - 1)

    def keys(self) -> Input:
        """Return the whole numbers by which the engine merges the records."""
        # Floats from 0 up have the order of their bits, so times of any size compare exactly.
        halves = np.divmod(~self.times.view(np.uint64), np.uint64(2**32))
        return Input(np.column_stack([self.strata, *halves, self.events]), 0)


def merged_timelines(
    inputs: Inputs, columns: Mapping[str, Secret], merges: bool = True, has_strata: bool = False
) -> tuple[RiskSets, dict[str, Secret]]:
    """Put all parties' records in `risk_order`, and return their risk sets, columns and `events`.

    Each party has handed in its `keys`. Unless it `merges` them, each has risk sets of its own.
    """
    parts, sizes = concatenate([own["keys"] for own in inputs]), [len(p["keys"]) for p in inputs]
    strata, events = parts[:, :1], parts[:, 3:]
    keys = strata.scaled(65) + parts[:, 1:2].scaled(33) + parts[:, 2:3].scaled(1) + events
    rows = {"keys": keys, "events": events, **columns} | ({"strata": strata} if has_strata else {})
    if merges:
        rows = dict(zip(rows, merged(list(rows.values()), sizes), strict=True))
    owners, keys = np.repeat(np.arange(len(sizes)), sizes)[:, np.newaxis], rows.pop("keys")
    joined = merges | (np.diff(owners, axis=0, prepend=-1) == 0)
    tied = repeats(keys) * joined
    same_stratum = repeats(rows.pop("strata")) * joined if has_strata else 0 * tied + joined
    return RiskSets(concatenate([0 * tied[:1], same_stratum[1:]]), tied, has_strata), rows


def sums_up_to(clock: Secret, terms: Secret, times: Floats) -> Secret:
    """Sum the records' terms up to and including each time. `clock` has their falling times."""
    return terms.sum(axis=0) - sums_below(-clock, terms, -clock.engine.constant(times))
