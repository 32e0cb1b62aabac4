"""What secure computation may show of a time to an event, beyond a linear model's figures."""

from unpooled.mpc.opened import ONLY_BITS, Opening, Rule

EVENT_COUNT = Opening(
    "event count",
    "For `cox`, the number of events in all, if it is `--min-count` or more.",
    Rule(
        "Exact if every party has k outside events. Otherwise it is a multiple of k that does not "
        "depend on the few."
    ),
)
HAZARD_RANGE = Opening(
    "hazard range",
    "For `cox`, one bit for each step until it is set: whether some row's log hazard lies over 8 "
    "from the mean.",
    ONLY_BITS,
    steers=True,
)
COX_OPENINGS = (EVENT_COUNT, HAZARD_RANGE)

CURVE_TIMES = Opening(
    "curve times",
    "For survival curves: which groups, times and numbers at risk are shown; whether any row is in "
    "no shown group, and whether those are few. For `kaplan-meier` also the length of follow-up to "
    "a factor of 2.5, which of six grids of round times serves best, and the step of each median.",
    Rule(
        "They place no event more finely than in a third of an interval that holds k outside "
        "events. Only the bits on rows in no group, and on numbers at risk, tell none from a few."
    ),
    steers=True,
)
CURVE_POINTS = Opening(
    "curve points",
    "At each time that is shown: survival, its variance and the number at risk. For `kaplan-meier` "
    "also each group's rows, events and median.",
    Rule(
        "A time needs k outside events since the last one shown, and k outside rows that outlast "
        "it. Survival is rounded to 0.001, or to a sixteenth of its error if that is finer, and "
        "its variance to two digits; a baseline's cumulative hazard to 0.2%. A median is rounded "
        "to a step of which three hold k outside events.",
        hides=True,
    ),
)
