"""What secure computation may show when it makes a baseline table."""

from unpooled.mpc.opened import REFUSAL, Opening, Rule

SUPPRESSION = Opening(
    "suppression",
    "For `describe`: which figures are suppressed; which means because one value dominates; which "
    "quartiles are coarse, and how many need a finer grid. Of each column, whether any row lacks a "
    "value or a named level; if many lack only a named level, whether any lacks a value; and "
    "whether it holds a different level at each party and no other. Without the disclosure check, "
    "which groups are empty.",
    Rule(
        "Only the final pattern is opened, in which no outside rows and a few look alike. The bits "
        "of each column are exact, so a single row can change them."
    ),
    steers=True,
)
BASELINE_TABLE = Opening(
    "baseline table",
    "For `describe`, the figures that are not suppressed: counts, and rounded means, spreads and "
    "quartiles with their steps. With each median, the size of its interquartile range to a factor "
    "of 2.5 or that it is 0, which of four nested ranges holds the quartiles, and any coarser "
    "rounding of them that was found on the way. Where a mean is suppressed, the greatest power of "
    "ten that is exceeded by `--min-count` values of one party, or by twice that less one in all.",
    Rule(
        "A count needs k rows at each of two parties, or 3k-2 with no party counted for over k-1; "
        "a site's own count needs k. Others are suppressed with it, against subtraction. A mean "
        "and a spread need as many rows away from a common value, and no dominant value; they lose "
        "two to four rows' worth of their sums. Quartiles need k outside rows in each tail and "
        "between them.",
        hides=True,
    ),
)
DESCRIBE_OPENINGS = (REFUSAL, SUPPRESSION, BASELINE_TABLE)
