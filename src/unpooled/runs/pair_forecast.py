"""What two parties alone will send, as far as their plan tells. It knows no table's size."""

from bisect import bisect_right
from typing import NamedTuple

from unpooled.models.registry import family_of
from unpooled.protocols.traffic import CURES, MOST_BYTES
from unpooled.study.base import Study
from unpooled.study.plan import Plan
from unpooled.text import counted, roughly, volume

_USUAL_COLUMNS = 10
_USUAL_ROWS, _FEWEST_ROWS, _MOST_ROWS = 1000, 100, 10**6


class PairForecast(NamedTuple):
    columns: int  # encoded ones, of the widest analysis
    rows: int  # of both parties together
    bytes: int  # that each sends for so many rows
    most_rows: int | None  # within the limit; None if their number does not matter

    @property
    def text(self) -> str:
        if self.most_rows is None:
            limit = "More rows add little, and more columns add more"
        elif self.most_rows < _FEWEST_ROWS:
            limit = "Even a small table of that width is too much"
        else:
            limit = f"Past about {self.most_rows:,} rows, or fewer of more columns, it is too much"
        return (
            f"Two parties alone send far more than with a helper: each about {volume(self.bytes)} "
            f"for {self.rows:,} rows in all and {counted(self.columns, 'encoded column')}. "
            f"{limit}. A run that would pass {volume(MOST_BYTES)} is refused once its sizes are "
            f"known. {CURES}"
        )


def pair_forecast(plan: Plan) -> PairForecast:
    studies = list(plan.study_file.analyses.values()) if plan.study_file else [plan.study]
    columns = [_columns(study, plan) for study in studies]

    def traffic(rows: int) -> float:
        each = zip(studies, columns, strict=True)
        return sum(family_of(study).pair_traffic(study, rows, width) for study, width in each)

    most = bisect_right(range(1, _MOST_ROWS + 1), MOST_BYTES, key=traffic)
    rounded = None if most == _MOST_ROWS else int(float(roughly(most)))
    return PairForecast(max(columns), _USUAL_ROWS, round(traffic(_USUAL_ROWS)), rounded)


def _columns(study: Study, plan: Plan) -> int:
    """Count the encoded columns that the plan names, with a column for each level that it lists."""
    dictionary = plan.study_file.dictionary if plan.study_file else {}
    names = study.features or [name for name in dictionary if name != study.label]
    levels = (len(dictionary[name].levels) if name in dictionary else 1 for name in names)
    return sum(max(count, 1) for count in levels) or _USUAL_COLUMNS
