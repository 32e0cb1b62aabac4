"""The test of proportional hazards (Grambsch and Therneau, 1994), for floats and for secrets.

It is the score test for adding each column's product with a function of time: one less the
Kaplan-Meier estimate just before that time, within the stratum.
"""

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.models.survival.curves.estimator import ProductLimit, Records
from unpooled.models.survival.partial_likelihood import Events
from unpooled.models.survival.risk_sets import RiskSets
from unpooled.stats.numbers import Numbers, inner

CODES = (0, 1, 2)  # that a column of two values is written in


def clock_of(sets: RiskSets, happened: Numbers, signs: Numbers) -> Numbers:
    """Return the function of time at each event, and 0 for the other records."""
    falls = ProductLimit(sets, Records(happened, signs, happened)).falls()
    return happened * (1 - np.exp(-sets.before(falls)))


def weight_sums(events: Events) -> tuple[Numbers, Numbers]:
    """Sum the events' weights and their squares.

    Their ratio turns sampling weights into the number of events that they are worth (Kish, 1965).
    """
    return events.observed.sum(), inner(events.observed, events.observed)


def uncommon_events(features: Floats, events: Floats) -> Floats:
    """Count, for each of the `CODES` and each column, the events of rows with another value."""
    ended = features[events > 0]
    return np.array([(ended != code).sum(axis=0) for code in CODES], np.float64)


def tested_columns(terms: list[list[int]], fitted: Flags, hidden: Flags, few: Flags) -> list[Flags]:
    """Flag the columns to test: of all terms together, and then of each.

    A column that sets a `few` events apart would tell their times. If it is a reference level,
    which is neither `fitted` nor `hidden`, so would its term's other columns together.
    """
    members = [np.isin(range(len(fitted)), columns) for columns in terms]
    each = [
        own & fitted & ~hidden & ~few & ~(own & few & ~fitted & ~hidden).any() for own in members
    ]
    return [np.any(each, axis=0), *each]
