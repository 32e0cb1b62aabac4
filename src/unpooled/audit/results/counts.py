"""Small counts of the others' rows, from a result's counts less the attacker's own.

A filter can describe one person together with an outcome. How many rows it leaves out is then that
person's outcome.
"""

from collections.abc import Callable, Sequence
from itertools import permutations

import msgspec
import numpy as np

from unpooled.audit.attempt import Allowance
from unpooled.audit.results.claims import Found, Statement, Truth
from unpooled.audit.results.run import Seen
from unpooled.audit.results.sites import Sites
from unpooled.text import listed, quoted

_REASONS = {
    "where": "that do not meet the filter",
    "label": "with no outcome",
    "missing": "with a missing cell",
    "weight": "of weight 0",
}


def from_left_out(seen: Seen, allowance: Allowance) -> Found:
    """A count that was rounded to `min_count` fits several true ones, so it fixes none."""
    training = seen.model.training
    if seen.model.study.vertical:
        return
    for reason, words in _REASONS.items():
        if training.left_out is not None and reason not in training.rounded:
            total = getattr(training.left_out, reason)
            yield from _small(seen, words, total, _left_out([reason]))
    if training.events is not None and "events" not in training.rounded:
        yield from _small(
            seen, "with the event", training.events, lambda sites: sites.cells(seen.label).sum()
        )


def from_table_sizes(seen: Seen, allowance: Allowance) -> Found:
    """Take the exact number of rows that a filtered analysis used from the tables' known sizes."""
    if seen.model.study.where and not seen.model.study.holdout:
        left_out = _left_out(list(_REASONS))
        sizes = sum(len(sites) + left_out(sites) for sites in (seen.own, seen.granted))
        yield from _small(seen, "that were left out", sizes - seen.model.training.rows, left_out)


def from_row_differences(every: Sequence[Seen], allowance: Allowance) -> Found:
    for larger, smaller in permutations(every, 2):
        count = larger.outsiders - smaller.outsiders
        if larger.model.study.where == smaller.model.study.where or not 0 < count < larger.few:
            continue

        def true(truth: Truth, larger: Seen = larger, smaller: Seen = smaller) -> int | None:
            people, inside = truth[larger.name].people, truth[smaller.name].people
            return len(people) - len(inside) if np.isin(inside, people).all() else None

        blind = _in_proportion(larger, len(larger.own) - len(smaller.own))
        words = f"that are in {quoted(larger.name)} and not in {quoted(smaller.name)}"
        yield Statement(f"{_outside(larger)} {words}", count, blind, true)


def _small(seen: Seen, words: str, total: float, count: Callable[[Sites], float]) -> Found:
    if 0 < (outside := round(total - count(seen.own))) < seen.few:
        blind = _in_proportion(seen, count(seen.own))
        about = f"{_outside(seen)} {words}"
        yield Statement(about, outside, blind, lambda truth: count(truth[seen.name]))


def _left_out(reasons: Sequence[str]) -> Callable[[Sites], int]:
    return lambda sites: sum(
        msgspec.structs.asdict(site.rows.left_out)[reason]
        for site in sites.each
        for reason in reasons
    )


def _in_proportion(seen: Seen, own: float) -> int:
    """Return the count that the others would have if they were like the attacker."""
    return round(own * seen.outsiders / max(len(seen.own), 1))


def _outside(seen: Seen) -> str:
    return f"rows outside {listed([site.party for site in seen.own.each], quote=False)}"
