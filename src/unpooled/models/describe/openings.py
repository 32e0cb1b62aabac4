"""What secure computation may show when it makes a baseline table."""

from unpooled.mpc.opened import REFUSAL, UNSTATED, Opening

SUPPRESSION = Opening(
    "suppression",
    "For `describe`, which groups are empty, and which figures are suppressed.",
    UNSTATED,
    steers=True,
)
BASELINE_TABLE = Opening(
    "baseline table",
    "For `describe`, the figures that are not suppressed: counts, means, spreads, and rounded "
    "quartiles. With each median, the size of its interquartile range to a factor of 2.5 or that "
    "it is 0, which of four nested ranges holds the quartiles, and any coarser rounding of them "
    "that was found on the way.",
    UNSTATED,
)
DESCRIBE_OPENINGS = (REFUSAL, SUPPRESSION, BASELINE_TABLE)
