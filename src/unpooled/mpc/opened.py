"""All that secure computation ever shows in the clear, beyond what the parties agreed before it."""

from collections.abc import Callable, Collection
from types import MappingProxyType

OPENED = MappingProxyType(
    {
        "row counts": "How many rows each party hands in. The computing roles see it.",
        "rows left out": (
            "How many rows in all fail `--where`, have no outcome, or lack another cell: three "
            "exact counts, however small."
        ),
        "unit checks": (
            "For each numeric column, whether a party's typical size stands apart from the "
            "others'. Only that party can read it."
        ),
        "column support": (
            "Five bits for each encoded column: whether under `--min-count` rows fill it, differ "
            "from 0 or differ from 1, and whether it is constant or varies too little."
        ),
        "refusal": "Whether the run cannot go on, why, and which columns are the cause.",
        "finished": "One bit for each step or check: whether training has ended.",
        "convergence": "Whether it ended at the optimum.",
        "means": "The joint mean of each number that the model must fill in or centre, rounded.",
        "spreads": "The joint spread of each number that the model scales, rounded.",
        "weights": "The final model.",
        "objective": "The final model's objective, and so its mean loss over all rows.",
        "gap bound": "For svm and svr, how far that may lie above the optimum.",
        "standard errors": "With `--intervals`, one for each reported estimate.",
        "unvaried levels": (
            "With `--solver newton`, whether a level that is not rare has no or only events."
        ),
        "event count": "For `cox`, the number of events in all, if it is `--min-count` or more.",
        "whole weights": (
            "With `--weights` and no `--errors`, whether all weights are whole numbers."
        ),
        "hazard range": (
            "For `cox`, one bit for each step until it is set: whether some row's log hazard lies "
            "over 8 from the mean."
        ),
        "cluster count": "With `--cluster`, the number of clusters in all.",
        "fold scores": "With `--cv`, each alpha's mean score over the folds.",
        "holdout metrics": (
            "With `--holdout`, each metric over all held-out rows, or that too few support it."
        ),
        "calibration": (
            "With `--holdout`, for up to ten equal groups of rows by score, each of at least four "
            "times `--min-count`: the share of positives to 1%, and the mean probability to 0.1%."
        ),
        "party metrics": (
            "With `--leave-party-out`, for each party of at least four times `--min-count` rows: "
            "all that training opens, for the model without it; its number of rows; and that "
            "model's metrics on them, to three digits."
        ),
        "suppression": "For `describe`, which groups are empty, and which figures are suppressed.",
        "baseline table": (
            "The other figures: counts, means, spreads, and rounded quartiles. With each median, "
            "the size of its interquartile range to a factor of 2.5 or that it is 0, which of four "
            "nested ranges holds the quartiles, and any coarser rounding of them that was found on "
            "the way."
        ),
        "total rows": "For trees, the number of rows in all.",
        "gaps": "For trees, whether `--min-count` rows lack each column.",
        "thresholds": (
            "The round numbers at which columns are cut into bins, and on the way to each, which "
            "part of a grid of round numbers holds the median of the bin that it halves."
        ),
        "magnitudes": (
            "For boosting, the power of two next above the mean weight, and above the labels' "
            "mean distance from their mean."
        ),
        "splits": "Each node's column and threshold or levels, also where it is later pruned.",
        "branches": (
            "For `tree`, each branch's share of its node's rows, rounded, or that it has under "
            "`--min-count`; and whether it has rows and classes enough to be split."
        ),
        "pruning": "For `tree`, whether each split is kept, down to the first that is not.",
        "leaves": "Each leaf's value, and the one that boosting starts from, rounded to 8 bits.",
        "id counts": "How many ids each party holds.",
        "id key": "A random key, new for each run, under which ids are hashed before matching.",
        "shared ids": "The ids that all parties hold.",
        "pairwise match count": "Of three parties, how many ids two have in common.",
        "scores": (
            "The joint score of each scored row, at the label's holder only. Less its own part, "
            "that is the sum of the others' partial scores."
        ),
    }
)


class Opening(str):
    """The declaration of something that secure computation may show. As text, it is its name.

    An analysis declares each as a constant beside its code, and lists it in `Family.openings`. The
    log gives the name. The consent and the privacy page give the meaning, so that must be exact,
    and in words that a site's data steward knows.
    """

    meaning: str

    def __new__(cls, name: str, meaning: str) -> "Opening":
        opening = super().__new__(cls, name)
        opening.meaning = meaning
        return opening


# These are shared by analyses of several kinds.
ROW_COUNTS = Opening("row counts", OPENED["row counts"])
COLUMN_SUPPORT = Opening("column support", OPENED["column support"])
REFUSAL = Opening("refusal", OPENED["refusal"])
FINISHED = Opening("finished", OPENED["finished"])


class OpenedValues:
    """Notes what one role shows or sees, and refuses whatever has not been declared."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.permitted: Collection[str] | None = None  # a job narrows it to its study's openings
        self.log: Callable[[str], None] = lambda name: None  # is told before anything is shown

    def enter(self, *openings: str) -> None:
        for opening in openings:
            if not isinstance(opening, Opening) and opening not in OPENED:
                raise AssertionError(f"{opening!r} has not been declared, and may not be opened")
            if self.permitted is not None and opening not in self.permitted:
                raise AssertionError(f"{opening!r} is not among this study's openings")
            if (name := str(opening)) not in self.names:
                self.log(name)
                self.names.append(name)
