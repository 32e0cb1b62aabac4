"""What secure computation may show of a Cox model, beyond what it shows of any linear model."""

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
