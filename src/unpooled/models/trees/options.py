"""The options of trees, and their limits."""

from typing import Annotated, Any

from unpooled.study.base import Study
from unpooled.study.options import About

MAX_BINS, SPLIT_COLUMN_BINS = 255, 32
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
        "integer", "Most ranges into which a number is cut for a tree; 32 with --vertical.",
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
    alpha: Annotated[float, About(
        "numbers", "The L2 penalty on a boosted leaf's value; with --cv, a list.", selective=True,
        valid=(lambda value: 0 <= value <= 1e6, "between 0 and 1e6"),
    )] = 0.0
    # fmt: on

    alphas: tuple[float, ...] = ()  # the list that `alpha` was given as; `alpha` is its first

    @property
    def candidates(self) -> tuple[float, ...]:
        return self.alphas or (self.alpha,)

    @property
    def trainings(self) -> int:
        """One for each fold and alpha of `cv`, and the final one."""
        return 1 + (self.cv or 0) * len(self.candidates)

    def settings(self) -> dict[str, Any]:
        return super().settings() | ({"alpha": self.alphas} if self.alphas else {})

    @property
    def depth(self) -> int:
        return self.max_depth or MAX_DEPTH
