"""What secure computation may show when it trains a linear model."""

from unpooled.models.linear.options import LinearStudy
from unpooled.mpc.opened import (
    COLUMN_SUPPORT,
    FINISHED,
    ONLY_BITS,
    REFUSAL,
    ROW_COUNTS,
    Opening,
    Rule,
)

_MOMENTS = Rule(
    "Rounded so that two rows' worth or more is lost in the sum. Never opened for a hidden term.",
    hides=True,
)
_MEAN_LOSS = Rule(
    "Rounded to three digits, or in a large table so that about two rows' worth is lost.",
    rounds=True,
)

CONVERGENCE = Opening(
    "convergence", "Whether training ended at the best fit.", ONLY_BITS, steers=True
)
HIDDEN_TERMS = Opening(
    "hidden terms",
    "Which terms are hidden, and whether for a thin cell or for one row that stands out. For a "
    "penalised model, whether any row lost a thin level or flag, and whether a few rows hold a "
    "level that was not named.",
    ONLY_BITS,
    steers=True,
)
OUTSTANDING_ROWS = Opening(
    "outstanding rows",
    "With a formula or no penalty, whether some party has a row that stands out in its own table, "
    "and whether some party has over four.",
    ONLY_BITS,
    steers=True,
)
MEANS = Opening(
    "means", "The joint mean of each number that the model must fill in or centre.", _MOMENTS
)
SPREADS = Opening("spreads", "The joint spread of each number that the model scales.", _MOMENTS)
WEIGHTS = Opening(
    "weights",
    "The final model, less its hidden terms.",
    Rule(
        "Hidden if a term rests on 1 to k-1 outside rows, or singles one out. The others are "
        "rounded to a power of two, from 1/400 to 1/100 of the error that each has with the rest "
        "held fixed; that power shows too. For the Perceptron and Pegasos it is from a half to the "
        "whole of what one typical row's update adds, and they are refused if effectively 1 to k-1 "
        "outside rows made updates.",
        hides=True,
        rounds=True,
    ),
)
OBJECTIVE = Opening(
    "objective",
    "The final model's mean loss over all rows, with its penalty. Not for the Perceptron.",
    _MEAN_LOSS,
)
GAP_BOUND = Opening(
    "gap bound",
    "For `svm` and `svr`, how far that loss may lie above the least.",
    Rule("Rounded to two digits.", rounds=True),
)
STANDARD_ERRORS = Opening(
    "standard errors",
    "With `--intervals`, one for each reported estimate.",
    Rule("Rounded to three digits. Never opened for a hidden term.", hides=True, rounds=True),
)
TESTS_MADE = Opening(
    "tests made",
    "Which tests have no statistic, because their covariance is singular or they would rest on few "
    "events. For `cox`, in which columns 1 to k-1 outside events differ from 0, from 1 or from 2.",
    ONLY_BITS,
    steers=True,
)
TEST_STATISTICS = Opening(
    "test statistics",
    "The statistic of each joint test, test of interaction, test of proportional hazards and "
    "log-rank test.",
    Rule(
        "Rounded to three digits. A test takes in no hidden term, and one on times needs k outside "
        "events.",
        hides=True,
        rounds=True,
    ),
)
CURVE_ERRORS = Opening(
    "curve errors",
    "For a spline, the standard error of its curve at about 25 values.",
    Rule(
        "Rounded to two digits. Never opened if a column of it is hidden.", hides=True, rounds=True
    ),
)
UNVARIED_LEVELS = Opening(
    "unvaried levels",
    "With `--solver newton`, whether a level has no or only events.",
    Rule("Never asked of a thin level."),
    steers=True,
)
WHOLE_WEIGHTS = Opening(
    "whole weights",
    "With `--weights` and no `--errors`, whether all weights are whole numbers.",
    ONLY_BITS,
    steers=True,
)
CLUSTER_COUNT = Opening(
    "cluster count",
    "With `--cluster`, the number of clusters in all.",
    Rule("Exact. Like the number of rows, it counts all who take part, and tells no cell."),
)
DISPERSION = Opening("dispersion", "For `negative-binomial`, the estimated dispersion.", _MEAN_LOSS)
KERNEL_SIZE = Opening(
    "kernel size",
    "With the RBF kernel, how many Fourier features it gets, if some party has fewer outside rows "
    "than `--components`.",
    Rule("It is the fewest outside rows, rounded down to a power of two."),
)
BEST_ALPHA = Opening("best alpha", "With `--cv`, how the alphas rank.", ONLY_BITS, steers=True)
FOLD_SCORES = Opening(
    "fold scores", "With `--cv`, each alpha's mean score over the folds.", _MEAN_LOSS
)


def linear_openings(study: LinearStudy) -> list[Opening]:
    """List what training this study can open. Validation declares its openings itself."""
    always = [ROW_COUNTS, COLUMN_SUPPORT, REFUSAL, FINISHED, CONVERGENCE]
    optional = {
        OBJECTIVE: study.model != "perceptron",
        HIDDEN_TERMS: study.checks_disclosure,
        OUTSTANDING_ROWS: study.checks_disclosure and study.has_leverage_checked,
        GAP_BOUND: study.model in ("svm", "svr"),
        STANDARD_ERRORS: study.intervals,
        TESTS_MADE: study.intervals,
        TEST_STATISTICS: study.intervals,
        CURVE_ERRORS: study.intervals and study.has_splines,
        UNVARIED_LEVELS: study.sets_levels_aside,
        WHOLE_WEIGHTS: study.errors is None,
        CLUSTER_COUNT: study.cluster is not None,
        KERNEL_SIZE: study.checks_disclosure and study.kernel == "rbf",
        BEST_ALPHA: study.cv is not None,
        FOLD_SCORES: study.cv is not None,
    }
    asked_for = [opening for opening, applies in optional.items() if applies]
    return [*always, MEANS, SPREADS, WEIGHTS, *asked_for]
