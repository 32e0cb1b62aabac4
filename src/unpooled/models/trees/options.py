"""The options of trees, and their limits."""

from typing import Annotated

from unpooled.study.base import Study
from unpooled.study.options import About

MAX_BINS = 255
MAX_DEPTH, MAX_BOOSTED_DEPTH = 100, 12
MAX_TREES = 10_000
MAX_COLUMNS = 2_000
MAX_ROWS = 100_000_000  # sums over more would leave too few bits for each row
MAX_SECURE_LEVELS = 255  # boosting ranks a category's levels in secret, each against every other


class TreeStudy(Study, frozen=True, kw_only=True):
    # fmt: off
    min_leaf: Annotated[int, About(
        "integer", "Rows that two branches of a split must each have; 20 for boosting.",
        valid=(lambda value: 1 <= value <= MAX_ROWS, f"between 1 and {MAX_ROWS}"),
    )] = 5
    max_depth: Annotated[int | None, About(
        "integer", "Most splits on the way to a leaf; 5 for boosting.",
        valid=(lambda value: 1 <= value <= MAX_DEPTH, f"between 1 and {MAX_DEPTH}"),
    )] = None
    bins: Annotated[int, About(
        "integer", "Most ranges into which a number is cut for a tree.",
        valid=(lambda value: 2 <= value <= MAX_BINS, f"between 2 and {MAX_BINS}"),
    )] = MAX_BINS
    confidence: Annotated[float, About(
        "number", "Confidence of a tree's pruning; less prunes more.", selective=True,
        valid=(lambda value: 1e-6 <= value <= 0.5, "between 1e-6 and 0.5"),
    )] = 0.25
    trees: Annotated[int, About(
        "integer", "Rounds of boosting; each adds a tree, or one for each of several classes.",
        selective=True,
        valid=(lambda value: 1 <= value <= MAX_TREES, f"between 1 and {MAX_TREES}"),
    )] = 100
    learning_rate: Annotated[float, About(
        "number", "Share of each boosted tree that is added to the model.", selective=True,
        valid=(lambda value: 0 < value <= 1, "above 0, at most 1"),
    )] = 0.1
    patience: Annotated[int | None, About(
        "integer", "Stop boosting after so many rounds with no better loss on the --holdout rows.",
        selective=True, metavar="ROUNDS",
        valid=(lambda value: 1 <= value <= MAX_TREES, f"between 1 and {MAX_TREES}"),
    )] = None
    # fmt: on

    @property
    def depth(self) -> int:
        return self.max_depth or MAX_DEPTH
