"""The options of `describe`, and its limits."""

from typing import Annotated, TypeAlias

from unpooled.models.weighting import Estimand, Propensity, propensity_columns
from unpooled.study.base import Study
from unpooled.study.options import About

MAX_GROUPS = 256
MAX_SUMMARIES = 2_000  # numbers times groups; each is a histogram
MAX_CELLS = 100_000  # levels times groups
MAX_ROWS = 100_000_000


By: TypeAlias = Annotated[
    str | None, About("text", "The column, or party, of the groups.", metavar="COLUMN")
]


class DescribeStudy(Study, frozen=True, kw_only=True):
    by: By = None
    propensity: Propensity = None
    estimand: Estimand = "ate"

    @property
    def named_columns(self) -> dict[str, tuple[str, ...]]:
        return super().named_columns | {"--propensity": propensity_columns(self)}

    @property
    def grouping(self) -> tuple[str, ...]:
        return tuple(filter(None, [self.by]))
