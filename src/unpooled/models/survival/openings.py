"""What secure computation may show of a Cox model, beyond what it shows of any linear model."""

from unpooled.mpc.opened import UNSTATED, Opening

EVENT_COUNT = Opening(
    "event count",
    "For `cox`, the number of events in all, if it is `--min-count` or more.",
    UNSTATED,
)
HAZARD_RANGE = Opening(
    "hazard range",
    "For `cox`, one bit for each step until it is set: whether some row's log hazard lies over 8 "
    "from the mean.",
    UNSTATED,
    steers=True,
)
COX_OPENINGS = (EVENT_COUNT, HAZARD_RANGE)
