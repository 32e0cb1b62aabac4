"""What secure computation may show when it grows trees."""

from unpooled.models.trees.options import TreeStudy
from unpooled.mpc.opened import FINISHED, Opening, Rule

_FEW_ARE_ABSENT = "Where a party has under k outside rows, they count as absent."

TOTAL_ROWS = Opening(
    "total rows", "For trees, the number of rows in all.", Rule(f"Exact. {_FEW_ARE_ABSENT}")
)
GAPS = Opening(
    "gaps",
    "For trees, whether at least `--min-count` rows lack each column.",
    Rule(_FEW_ARE_ABSENT),
    steers=True,
)
THRESHOLDS = Opening(
    "thresholds",
    "The round numbers at which columns are cut into bins, and on the way to each, which part of "
    "a grid of round numbers holds the median of the bin that it halves.",
    Rule(
        "Under k outside rows on either side of a round number, or on it, count as absent. Under k "
        "rows of a party that lie beside a common value lead to no finer grid."
    ),
)
SIZES = Opening(
    "tree sizes",
    "For trees, the number of classes; which columns are categories; how many bins each column "
    "has; how many inner and outermost bins are halved at each step; and how many leaves each "
    "tree has. For boosting, also how many steps a mean label takes to find, and which rounds "
    "leave every leaf at 0.",
    Rule("They follow from the levels, the thresholds, the start and the trees."),
    steers=True,
)
MAGNITUDES = Opening(
    "magnitudes",
    "For boosting, powers of two: the next above the mean weight, and the limits at which weights "
    "and the labels' distances from their mean are cut off. With the check off there are no "
    "limits, and the next above the mean of those distances is opened.",
    Rule("A limit is the least power of two that no party has k rows beyond, nor all parties 2k."),
)
START = Opening(
    "start",
    "The class shares or mean label that boosting starts from, rounded to at most 8 binary "
    "digits. A mean that is large beside the labels' spread gets more digits. Under the "
    "disclosure check, also a regression's mean residual after the last tree.",
    Rule(
        "Rounded to about four standard errors; the sum of the last residuals, to twice the most "
        "that one row can add. Under k outside rows of a class count as absent.",
        rounds=True,
    ),
)
SPLITS = Opening(
    "splits",
    "Each node's column and the number of the bin at which it is cut; also of nodes that the "
    "model does not keep. For boosting, also which level is the last on the left in order of mean "
    "gradient, and whether the missing cells and rare levels gain more on the left.",
    Rule(
        "Under k outside rows in a node, in a level or among the missing cells count as absent. "
        "On one side of a threshold, they count as being on the other. A boosted classifier's "
        "split must gain more than one row can give, and a regression's ignores how extreme a "
        "party's few largest residuals are."
    ),
    steers=True,
)
SIDES = Opening(
    "sides",
    "For boosting, the side of each split that takes the missing cells, and each level.",
    Rule("Under k outside rows in a level or among the missing cells have no say in its side."),
)
BRANCHES = Opening(
    "branches",
    "For `tree`, each branch's share of its node's rows, rounded, or that it has under "
    "`--min-count` rows.",
    Rule("Rows count as they do for the splits. Rounded to steps of 2 to 4 rows.", rounds=True),
)
GROWTH = Opening(
    "growth",
    "For `tree`, whether each branch has rows and classes enough to be split.",
    Rule("Rows count as they do for the splits."),
    steers=True,
)
PRUNING = Opening(
    "pruning",
    "For `tree`, whether each split is kept, down to the first that is not.",
    Rule("Under k outside rows in a leaf count as absent, there and in all nodes above it."),
    steers=True,
)
LEAVES = Opening(
    "leaves",
    "Each leaf's value or class shares, rounded to at most 8 binary digits or to steps of a few "
    "rows.",
    Rule(
        f"{_FEW_ARE_ABSENT} Class shares are rounded to steps of 2 to 4 rows. A boosted leaf's sum "
        "of gradients is rounded to about four standard deviations, and its value to 3 binary "
        "digits.",
        rounds=True,
    ),
)
BEST_ROUND = Opening(
    "best round",
    "For boosting with `--cv`, the alpha and the number of rounds that did best on the folds. The "
    "trees of each fold are opened as the final ones are.",
    Rule(f"One choice among all. {_FEW_ARE_ABSENT}"),
    steers=True,
)
FOLD_LOSSES = Opening(
    "fold losses",
    "For boosting with `--cv`, each alpha's least mean loss over the folds.",
    Rule(f"Rounded to 10 binary digits. {_FEW_ARE_ABSENT}", rounds=True),
)
TREE_SHAPES = Opening(
    "tree shapes",
    "For trees on split columns, all who compute see the sides, the branches and the growth. Only "
    "the label's holder sees the start and the leaves.",
    Rule("They are the figures that were opened under those names."),
    steers=True,
)


def tree_openings(study: TreeStudy) -> list[Opening]:
    """List what growing the trees of this study can open."""
    boosts, by_rows = study.fits("trees"), not study.vertical
    optional = {
        BRANCHES: not boosts,
        GROWTH: not boosts,
        PRUNING: not boosts,
        MAGNITUDES: boosts and (study.regresses or study.weights is not None) and by_rows,
        START: boosts,
        SIDES: boosts,
        FINISHED: bool(study.patience),
        BEST_ROUND: bool(study.cv),
        FOLD_LOSSES: bool(study.cv),
    }
    asked_for = [opening for opening, applies in optional.items() if applies]
    first = [TOTAL_ROWS, GAPS, THRESHOLDS] if by_rows else [TREE_SHAPES]
    return [*first, SIZES, SPLITS, LEAVES, *asked_for]
