"""`describe` as a family."""

from collections.abc import Iterator, Mapping
from typing import Any, cast

from unpooled.models.describe.fit import describe
from unpooled.models.describe.openings import DESCRIBE_OPENINGS
from unpooled.models.describe.options import DescribeStudy
from unpooled.models.describe.protocol import PAIR_BYTES_A_SAMPLE
from unpooled.models.describe.table import Description, is_checked
from unpooled.models.describe.weighted import WEIGHTED_TABLE, describe_weighted
from unpooled.models.family import Family, FittedModel
from unpooled.models.model import Model
from unpooled.models.regression.propensity.weighting import (
    Propensities,
    check_weighting,
    weighting_openings,
    weighting_releases,
)
from unpooled.models.weighting import (
    WEIGHTING,
    by_treatment,
    propensity_columns,
    refuse_alone,
    weighting_conflicts,
)
from unpooled.mpc.opened import Opening
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.party import Party
from unpooled.schema.party_table import PartyTable, among
from unpooled.study.privacy import Privacy
from unpooled.text import listed, quoted


class Describe(Family[DescribeStudy]):
    name, estimator_type, Options, Predictor = "describe", "description", DescribeStudy, Description
    levels = (Privacy.MPC, Privacy.BASIC)
    takes = WEIGHTING
    uses_ranges, shares_rows = True, False

    async def fit(self, party: Party[DescribeStudy], table: AgreedTable) -> FittedModel:
        if (propensities := await Propensities.agree(party, table)) is None:
            return await describe(party, table)
        return await describe_weighted(party, table, propensities)

    def alone(self, study: DescribeStudy) -> DescribeStudy:
        refuse_alone(study)
        return super().alone(study)

    def check_rows(self, party_table: PartyTable, study: DescribeStudy) -> None:
        check_weighting(party_table, study)

    def holds_rows(self, study: DescribeStudy) -> bool:
        return study.propensity is not None

    def make_study(self, given: Mapping[str, Any], trained: bool = False) -> DescribeStudy:
        """Make the study, in which the column of --by is agreed on like any other category."""
        given = by_treatment(given)
        if (columns := propensity_columns(given)) and not given.get("formula"):
            given.setdefault("features", columns)
        study, changes = super().make_study(given, trained), {}
        if study.by is not None and not among(study.categorical, study.by):
            changes["categorical"] = (*study.categorical, study.by)
        if study.by is not None and study.features and not among(study.features, study.by):
            if study.formula:
                changes["formula"] = f"{study.formula} + `{study.by}`"  # type: ignore[assignment]
            else:
                changes["features"] = (*study.features, study.by)
        return super().make_study({**given, **changes}, trained)

    def conflicts(self, study: DescribeStudy) -> Iterator[str]:
        if study.label is not None and not study.formula:
            yield "--model describe has no --label. To compare its values, pass it as --by."
        if study.by is not None and among(study.drop, study.by):
            yield f"{quoted(study.by)} is in --by, so take it out of --drop."
        yield from weighting_conflicts(study)
        yield from super().conflicts(study)

    def pair_traffic(self, study: DescribeStudy, rows: int, columns: int) -> float:
        """Suppose that every column is a number, and that there are two groups if any."""
        return columns * (3 if study.by else 1) * PAIR_BYTES_A_SAMPLE

    def lacks(self, flag: str, study: DescribeStudy) -> str:
        return "a party sorts each column in its own memory"

    def method(self, study: DescribeStudy) -> str:
        return "secure multi-party computation" if study.privacy.uses_engine else "masked sums"

    def releases(self, study: DescribeStudy) -> list[str]:
        what = "for each group, the rows in each level, and each number's sums and histogram."
        if not study.privacy.uses_engine:
            return [
                f"In masked sums: {what} The first party sees them all, small cells too, and "
                "suppresses those for the others."
            ]
        protection = (
            f"Before the table is opened, every figure that would show another party under "
            f"{study.min_count} rows is suppressed, with those that would give it away. Means and "
            "quartiles are rounded, and there is no minimum or maximum."
            if study.checks_disclosure
            else "No count is suppressed. Means are exact, and there is no minimum or maximum."
        )
        if study.propensity:
            return [
                f"Secret shares of the rows, and {what}",
                protection,
                *weighting_releases(study),
            ]
        return [f"Secret shares of sums, and of no row: {what}", protection]

    def openings(self, study: DescribeStudy) -> tuple[Opening, ...]:
        weighted = [*weighting_openings(study), WEIGHTED_TABLE] if study.propensity else []
        return (*DESCRIBE_OPENINGS, *weighted)

    def description(self, model: Model) -> str:
        by = model.naming.label(cast(DescribeStudy, model.study).by or "")
        return (
            f"baseline characteristics, overall and by {by}," if by else "baseline characteristics"
        )

    def details(self, model: Model) -> Iterator[str]:
        fewest = model.naming.count(model.study.min_count)
        whose = " outside any one party" * is_checked(model)
        quartiles = " and as median with quartiles" * (model.evidence.weighting is None)
        yield (
            f"Numbers are given as mean (standard deviation){quartiles}, which "
            f"were rounded; categories as counts. Counts of under {fewest}{whose} were suppressed, "
            "with those in this table from which they would follow by subtraction."
        )

    def hidden_or_rounded(self, model: Model) -> Iterator[str]:
        if not is_checked(model):
            return
        lines = cast(Description, model.predictor).table
        is_plain, label = model.evidence.weighting is None, model.naming.label
        numbers = [line for line in lines if line.level is None]
        hidden = {
            "Counts": [line for line in lines if line.n is None or line.missing is None],
            "Means and standard deviations": [line for line in numbers if line.mean is None],
            "Quartiles": [line for line in numbers if line.q1 is None and is_plain],
        }
        for what, affected in hidden.items():
            if affected:
                columns = listed(dict.fromkeys(label(line.column) for line in affected), most=8)
                yield f"{what} are suppressed in some cells of {columns}."
        if any(hidden.values()):
            yield (
                "To see more, use fewer groups, merge rare levels with --levels, or correct "
                "extreme values. Levels that a dictionary declares need no line for (other)."
            )
        if any(line.mean is not None for line in numbers):
            yield "Means and standard deviations are rounded by two to four rows' worth."

    def ending(self, model: Model) -> str:
        return ""


DESCRIBE = Describe()
