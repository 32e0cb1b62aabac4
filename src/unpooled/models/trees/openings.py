"""What secure computation may show when it grows trees."""

from unpooled.models.trees.options import TreeStudy
from unpooled.mpc.opened import FINISHED, UNSTATED, Opening

TOTAL_ROWS = Opening("total rows", "For trees, the number of rows in all.", UNSTATED)
GAPS = Opening("gaps", "For trees, whether at least `--min-count` rows lack each column.", UNSTATED)
THRESHOLDS = Opening(
    "thresholds",
    "The round numbers at which columns are cut into bins, and on the way to each, which part of "
    "a grid of round numbers holds the median of the bin that it halves.",
    UNSTATED,
)
MAGNITUDES = Opening(
    "magnitudes",
    "For boosting, the power of two next above the mean weight, and above the labels' mean "
    "distance from their mean.",
    UNSTATED,
)
SPLITS = Opening(
    "splits",
    "Each node's column, its threshold or levels, and for boosting the side that takes missing "
    "cells; also of nodes that the model does not keep.",
    UNSTATED,
    steers=True,
)
BRANCHES = Opening(
    "branches",
    "For `tree`, each branch's share of its node's rows, rounded, or that it has under "
    "`--min-count` rows; and whether it has rows and classes enough to be split.",
    UNSTATED,
)
PRUNING = Opening(
    "pruning",
    "For `tree`, whether each split is kept, down to the first that is not.",
    UNSTATED,
    steers=True,
)
LEAVES = Opening(
    "leaves",
    "Each leaf's value, and the class shares or mean label that boosting starts from, rounded to "
    "8 binary digits. A mean that is large beside the labels' spread gets more digits.",
    UNSTATED,
)


def tree_openings(study: TreeStudy) -> list[Opening]:
    """List what growing the trees of this study can open."""
    boosts = study.fits("trees")
    optional = {
        BRANCHES: not boosts,
        PRUNING: not boosts,
        MAGNITUDES: boosts and (study.regresses or study.weights is not None),
        FINISHED: bool(study.patience),
    }
    asked_for = [opening for opening, applies in optional.items() if applies]
    return [TOTAL_ROWS, GAPS, THRESHOLDS, SPLITS, LEAVES, *asked_for]
