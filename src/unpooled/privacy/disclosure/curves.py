"""At which times a survival curve may be opened.

A time is shown if every party has k outside events in its step, which begins at the last time that
was shown, and k outside rows that outlast it.

That a step ends where it does tells of an event since the time that was tried before. If every time
were tried, a fine grid would so give the exact time of each k-th event. So a time is tried only if
it adds a third of the step, or if it has k events of its own since the time before it.

A party that has no outside row at all in a group learns nothing from its curve, and does not count.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Flags, Floats, Indices
from unpooled.mpc.arithmetic import largest
from unpooled.mpc.functions import all_of
from unpooled.mpc.job import Inputs
from unpooled.mpc.secret import ULP, Secret, concatenate, stack
from unpooled.mpc.shares import Input
from unpooled.mpc.sorting import sums_below
from unpooled.privacy.disclosure.outside import is_thin, outside

WEIGHT_BITS = 60
STEP_PARTS = 3  # no event is placed more finely than in one of so many parts of a safe interval
_BEFORE_ALL = -1.0
_TIMES_HEAVIEST = 2  # that a step's outside events must weigh, so that none is over half of it


class Counts(NamedTuple):
    """Records by party, then by time, then by group."""

    events: Secret
    exits: Secret  # with or without the event
    entries: Secret
    weight: Secret  # of the events

    def at(self, times: Indices | slice | int) -> "Counts":
        return Counts(*(part[:, times] for part in self))


def follow_up_inputs(
    times: Floats, events: Floats, members: Floats, weights: Floats | None, has_entries: bool
) -> dict[str, Input]:
    """Return what a party hands in of its records, which are in the order of falling time.

    `members` has a column for each group, with 1 for an exit from it and -1 for an entry.
    """
    ended = members * events[:, np.newaxis]
    marks = [ended, members > 0, *[members < 0] * has_entries]
    inputs = {"times": Input(times), "marks": Input(np.stack(marks, axis=1), 0)}
    if weights is not None:
        weights = weights[:, np.newaxis]
        inputs["event weights"] = Input(ended * weights, WEIGHT_BITS)
        inputs["heaviest"] = Input((members * weights).max(axis=0, initial=0), WEIGHT_BITS)
    return inputs


def with_event_weights(inputs: Inputs) -> Inputs:
    """Add what `follow_up_inputs` would have, if the engine itself has made the `weights`."""
    if "weights" not in inputs[0] or "heaviest" in inputs[0]:
        return inputs
    weighed = [own["marks"][:, :2] * own["weights"][:, np.newaxis] for own in inputs]
    return [
        own
        | {
            "event weights": both[:, 0],
            "heaviest": largest(both[:, 1]) if len(both) else both.sum(axis=0)[1],
        }
        for own, both in zip(inputs, weighed, strict=True)
    ]


class FollowUp:
    """Counts each party's records between times, and judges them on every party's outside rows."""

    def __init__(self, inputs: Inputs, min_count: int, groups: Flags | slice = slice(None)) -> None:
        self._inputs, self._min_count, self._groups = inputs, min_count, groups
        self.rows = stack([own["marks"][:, 1, groups].sum(axis=0) for own in inputs])
        self.is_checked = min_count > 1
        self._has_outside = (outside(self.rows) > 0)[:, np.newaxis]

    def beyond(self, times: Floats | Secret) -> Counts:
        """Count the records that are later than each time."""
        if isinstance(times, Secret):
            return self._beyond(times)
        distinct, places = np.unique(times, return_inverse=True)
        return self._beyond(self.rows.engine.constant(distinct)).at(places.reshape(times.shape))

    def are_enough(self, counts: Secret) -> Secret:
        """Return 1 for each time and group in which every party has k outside rows."""
        if not self.is_checked:
            return counts.sum(axis=0) > 0
        return all_of(outside(counts) >= self._min_count * self._has_outside)

    def hold_events(self, start: Counts, end: Counts) -> Secret:
        """Return 1 where there are outside events enough between two times, and none dominates.

        The heaviest row counts whether or not it has its event there, which would otherwise show.
        """
        enough = self.are_enough(start.events - end.events)
        if not self.is_checked or "heaviest" not in self._inputs[0]:
            return enough
        heaviest = largest(stack([own["heaviest"][self._groups] for own in self._inputs]))
        needed = _TIMES_HEAVIEST * heaviest * self._has_outside
        return enough & all_of(outside(start.weight - end.weight) >= needed)

    def may_show(self, grids: Sequence[Floats], other_times: Sequence[float]) -> list[Secret]:
        """Return for each grid 1 at each time and group at which the curve may be opened.

        Enough events must also part a time from the `other_times`, at which other analyses open.
        """
        times = np.concatenate(grids)
        places = np.split(np.arange(len(times)), np.cumsum(list(map(len, grids)))[:-1])
        if not self.is_checked:
            is_followed = self.are_enough(self.beyond(_just_before(times)).exits)
            return [is_followed[own] for own in places]
        others = np.array([_BEFORE_ALL, *other_times])
        previous = others[others.searchsorted(times) - 1]
        following = others[others.searchsorted(times, "right").clip(max=len(others) - 1)]
        cuts = [_just_before(times), times, previous, following, 0 * times + _BEFORE_ALL]
        before, at, start, end, origin = map(self.beyond(np.array(cuts)).at, range(len(cuts)))
        may_end = self.are_enough(_lasting(before, at))
        if len(other_times):
            is_too_near = ~self.hold_events(at, end) * (following > times)[:, np.newaxis]
            may_end &= self.hold_events(start, at) & ~is_too_near
        pairs = zip(origin.at(slice(1)), at, strict=True)
        bounds = Counts(*(concatenate(pair, axis=1) for pair in pairs))
        return [
            self._ends_of_steps(times[own], bounds.at(np.append(0, own + 1)), may_end[own])
            for own in places
        ]

    def at_risk(self, times: Floats, shown: Flags) -> tuple[Secret, Secret]:
        """Return the numbers at risk at some rising times, and 1 where one must be hidden.

        The curve at a time has the events of that time behind it, and the number at risk has them
        still ahead. So events at exactly that time count as at risk only if they are not a few.
        """
        counts = self.beyond(np.concatenate([[_BEFORE_ALL], times, _just_before(times)]))
        at, before = counts.at(slice(1, 1 + len(times))), counts.at(slice(1 + len(times), None))
        lasting, ending = _lasting(before, at), before.events - at.events
        if self.is_checked:
            ending *= self.are_enough(ending) | (ending >= self._min_count)
        latest = np.maximum.accumulate(np.arange(1, len(times) + 1)[:, np.newaxis] * shown)
        starts = np.pad(latest, ((1, 0), (0, 0)))[:-1]
        earlier = counts.events[:, starts, np.arange(shown.shape[1])] - at.events - ending
        return (lasting + ending).sum(axis=0), is_thin(earlier, self._min_count)

    def _ends_of_steps(self, times: Floats, bounds: Counts, may_end: Secret) -> Secret:
        """Walk along the times, and end each step at the first that is tried and passes.

        `bounds` has the counts from the very start, and then from each time.
        """
        stretches = np.array(list(_stretches(times)))
        distinct, places = np.unique(stretches, axis=0, return_inverse=True)
        first, last = distinct.T
        passes = self.hold_events(bounds.at(first), bounds.at(last)) & may_end[last - 1]
        # For each group, 1 at the bound at which the step began that is now under way.
        began, found = 0 * passes[:1] + 1, []
        for bound in range(1, len(times) + 1):
            ending = began * passes[places.ravel()[stretches[:, 1] == bound]]
            found.append(ending.sum(axis=0))
            began = concatenate([began - ending, found[-1][np.newaxis]])
        return stack(found)

    def _beyond(self, times: Secret) -> Counts:
        def summed(name: str) -> Secret:
            parts = [(-own["times"], own[name][..., self._groups]) for own in self._inputs]
            return stack([sums_below(keys, values, -times) for keys, values in parts])

        marks = summed("marks")
        events, exits = marks[:, :, 0], marks[:, :, 1]
        entries = marks[:, :, 2] if marks.shape[2] > 2 else 0 * exits
        weight = summed("event weights") if "event weights" in self._inputs[0] else events
        return Counts(events, exits, entries, weight)


def spare_points(shown: Flags, has_rest: bool) -> Flags:
    """Flag the last group that is shown at each time at which some rows are not.

    Curves of the same rows in other groups, less all that are shown here, would give those rows'.
    """
    is_last = shown & (shown[:, ::-1].cumsum(axis=1)[:, ::-1] == 1)
    return np.asarray(is_last & (has_rest | ~shown.all(axis=1, keepdims=True)))


def _stretches(times: Floats) -> Iterator[tuple[int, int]]:
    """Yield, for each start of a step and each later time, the bounds that need enough events."""
    bounds = [0.0, *times.tolist()]
    for start, tried in enumerate(bounds):
        for end, time in enumerate(bounds[start + 1 :], start + 1):
            is_tried = (STEP_PARTS + 1e-9) * (time - tried) >= time - bounds[start]
            tried = time if is_tried else tried
            yield start if is_tried else end - 1, end


def _lasting(before: Counts, at: Counts) -> Secret:
    """Count the rows that are at risk at a time, and do not have the event then."""
    return before.exits - before.entries - (before.events - at.events)


def _just_before(times: Floats) -> Floats:
    return np.asarray(np.minimum(np.nextafter(times, -np.inf), times - 2 * ULP))
