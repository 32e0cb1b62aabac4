"""The secure job that comes before every fit, and decides whether the analysis may run.

Who sends what: each party hands in shares of its number of rows, of the rows that it left out, of
the rows by which this analysis differs from the earlier ones, and of its columns' typical sizes.

Who learns what: the first reason to refuse the analysis, if there is one, and then nothing else.
Otherwise all learn the rows left out, and each party its verdicts on units.

Assumes: as for `protocols.secure`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import InputError
from unpooled.evidence import LeftOut
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Figure, Findings, decide
from unpooled.mpc.job import Inputs, Program
from unpooled.mpc.opened import REFUSAL
from unpooled.mpc.secret import Secret, concatenate, stack
from unpooled.mpc.shares import Input
from unpooled.privacy.disclosure.filters import DERIVED, Filters
from unpooled.privacy.disclosure.outside import coarse_count, outside, safe_counts
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.left_out import ROWS_LEFT_OUT, possible_reasons
from unpooled.protocols.link import malformed
from unpooled.protocols.party import Party
from unpooled.protocols.secure import securely
from unpooled.protocols.units import UNIT_CHECKS, Units, leeway
from unpooled.schema.definitions import Definitions
from unpooled.schema.party_table import PartyTable
from unpooled.schema.splits import derived_splits
from unpooled.study.base import Study
from unpooled.text import counted, listed

_ABOUT = (
    "secret shares of how many rows are used, are left out and differ from earlier analyses, and "
    "of the typical size of each numeric column"
)


@dataclass
class Screenings:
    """What the screenings of one study's analyses share at one party."""

    filters: Filters
    passed: set[str] = field(default_factory=set)  # up to date only at those who compute


class Screened(NamedTuple):
    left_out: LeftOut | None
    rounded: tuple[str, ...] = ()  # the fields of `left_out` that are


class _Verdict(msgspec.Struct, frozen=True):
    # The places of the earlier analyses that it is too like. With none, it has too few rows.
    refusal: list[int] | None = None
    left_out: list[int] = []
    is_rounded: list[bool] = []
    masked_units: list[list[bool]] = []  # by party


class Comparison(msgspec.Struct, frozen=True):
    """One or two earlier analyses that have passed, and the differences from them."""

    analyses: list[int]  # their places in the study; the first names the input
    places: list[int]  # in that input


class Screening(Program, frozen=True, kw_only=True):
    min_count: int
    comparisons: list[Comparison]

    goes_first: ClassVar[bool] = True

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        @cache
        def held(name: str) -> Secret:
            """Return an input with an axis for the parties after its first."""
            return stack([party[name] for party in inputs], axis=1)

        tests = self._tests_of_rows(held) if self.min_count > 1 else []
        judged, has_sizes = sum(test.shape[2] for test in tests), "sizes" in inputs[0]
        if has_sizes:
            tests.append(_padded(leeway(held("sizes"), held("sizes")[:3].sum(axis=1)[:, None])))
        figures = {}
        if tests:
            negative = concatenate(tests, axis=2) < 0
            failed = negative[0] * negative[1] * negative[2]
            if judged and (refusal := self._first_refusal(failed[:, :judged])) is not None:
                return Findings.public(_Verdict(refusal))
            if has_sizes:
                apart, masks = failed[:, judged:], held("masks")[0]
                figures["units"] = Figure(UNIT_CHECKS, apart + masks - 2 * (apart * masks))
        if "left out" in inputs[0]:
            counts, coarse = held("left out")[0], held("left out")[1]
            figures["left out"] = Figure(ROWS_LEFT_OUT, self._totals(counts, coarse))
        return Findings(figures, _verdict)

    def _tests_of_rows(self, held: Callable[[str], Secret]) -> list[Secret]:
        """Return three numbers for each party and test. A test fails where all are negative."""
        fewest, rows, admitted = self.min_count, held("rows")[0], held("rows")[1]
        # The second number is 0 only for a party that alone is admitted: all rows are its own.
        tests = [_padded(stack([outside(rows) - 2 * fewest, admitted - outside(admitted) - 1]))]
        if parts := [held(_input_for(c.analyses[0]))[..., c.places] for c in self.comparisons]:
            joined = concatenate(parts, axis=2)
            differing, counting, beside = (outside(joined[k]) for k in range(3))
            tests.append(stack([differing - fewest, -counting, fewest - 1 - beside]))
        return tests

    def _first_refusal(self, failed: Secret) -> list[int] | None:
        """Decide the first comparison in which a test fails, and nothing about the others."""
        ends = np.cumsum([0, *(len(comparison.places) for comparison in self.comparisons)])
        failures: Any = failed.sum(axis=0)
        if not (refused := decide(REFUSAL, np.cumsum(failures)[ends] > 0)).any():
            return None
        first = int(refused.argmax())
        return self.comparisons[first - 1].analyses if first else []

    def _totals(self, counts: Secret, coarse: Secret) -> Secret:
        if self.min_count == 1:
            return stack([totals := counts.sum(axis=0), 0 * totals])
        return stack(safe_counts(counts, coarse, self.min_count))


def _padded(pairs: Secret) -> Secret:
    """Add a third number, which is negative, to tests that have only two."""
    return concatenate([pairs, 0 * pairs[:1] - 1])


def _input_for(analysis: int) -> str:
    return f"differences {analysis}"


def _verdict(opened: Mapping[str, Floats]) -> _Verdict:
    totals, is_rounded = np.rint(opened.get("left out", np.zeros((2, 0)))).astype(int)
    masked = opened.get("units", np.zeros(0)) > 0.5
    return _Verdict(None, totals.tolist(), (is_rounded > 0).tolist(), masked.tolist())


async def screen(
    party: Party[Any], table: AgreedTable, units: Units, screenings: Screenings, name: str
) -> Screened:
    """Raise `InputError` at every party unless the analysis of this name may run."""
    study, reasons = party.study, possible_reasons(party.study)
    filters, masks = screenings.filters, units.draw_masks(party)
    filters.add(name, table.local, table.schema.columns)
    inputs, comparisons = _differences(study, screenings, name)
    inputs |= _counts(study, table.local, reasons)
    if units.columns:
        inputs |= {"sizes": Input(units.terms, 0), "masks": Input(masks[np.newaxis], 0)}
    program = Screening(min_count=study.min_count, comparisons=comparisons)
    verdict = await securely(party, program, inputs, _Verdict, _ABOUT)
    if verdict.refusal is not None and set(verdict.refusal) <= set(range(len(filters.names))):
        earlier = [filters.names[place] for place in verdict.refusal]
        if DERIVED in earlier:
            raise _too_few_set_apart(study)
        raise _too_alike(study, earlier) if earlier else _too_few_rows(study)
    sizes = len(verdict.left_out), len(verdict.is_rounded), [*map(len, verdict.masked_units)]
    expected = len(reasons), len(reasons), [len(masks)] * len(party.names) if units.columns else []
    if verdict.refusal is not None or sizes != expected:
        raise malformed(party.roles[0])
    screenings.passed.add(name)
    if units.columns:
        units.warn_of(party, np.not_equal(verdict.masked_units[party.index], masks))
    rounded = tuple(
        reason for reason, flag in zip(reasons, verdict.is_rounded, strict=True) if flag
    )
    return Screened(LeftOut(**dict(zip(reasons, verdict.left_out, strict=True))), rounded)


def _counts(study: Study, local: PartyTable, reasons: Sequence[str]) -> dict[str, Input]:
    is_admitted = local.choice is None or local.choice.is_admitted
    inputs = {"rows": _whole([(local.n_rows, is_admitted)])}
    if counts := [getattr(local.left_out, reason) for reason in reasons]:
        inputs["left out"] = _whole([(n, coarse_count(n, study.min_count)) for n in counts])
    return inputs


def _differences(
    study: Study, screenings: Screenings, name: str
) -> tuple[dict[str, Input], list[Comparison]]:
    """Return an input for each earlier analysis, and what is to be judged of them.

    They are kept apart since a party knows the groups only of an analysis that it has agreed on.
    """
    filters = screenings.filters
    counts: dict[int, list[tuple[int, ...]]] = {}
    comparisons: dict[tuple[str, ...], Comparison] = {}
    for earlier, rows, counting, beside in (
        filters.differences(name) if study.checks_disclosure else ()
    ):
        analyses = list(map(filters.names.index, earlier))
        listed_so_far = counts.setdefault(analyses[0], [])
        if screenings.passed.issuperset(earlier):
            comparisons.setdefault(earlier, Comparison(analyses, [])).places.append(
                len(listed_so_far)
            )
        listed_so_far.append(
            (rows.bit_count(), counting, study.min_count if beside is None else beside)
        )
    return {_input_for(k): _whole(found) for k, found in counts.items()}, [*comparisons.values()]


def _whole(columns: Sequence[tuple[int, ...]]) -> Input:
    return Input(np.array(columns, np.float64).T, 0)


def _too_few_rows(study: Study) -> InputError:
    cure = "Add parties or rows"
    if study.where is not None:
        cure += ", or widen --where; to analyse one party alone, filter by party == 'NAME'"
    return InputError(
        f"The rows that some party does not hold number under {2 * study.min_count:,}, so it "
        f"could take its own off the result and read those. {cure}. {_lowering(study)}"
    )


def _too_alike(study: Study, earlier: Sequence[str]) -> InputError:
    few = f"under {counted(study.min_count, 'row')} that some party does not hold"
    if len(earlier) == 1:
        groups = ", or some group's," if study.estimator_type == "description" else ""
        cause = f"Its rows{groups} differ from those of {listed(earlier)} by {few}"
        cure = "Give both the same rows, make them differ by more, or leave one analysis out."
    else:
        cause = f"Of this analysis, {listed(earlier)}, two add up to the third but for {few}"
        cure = "Make the two filters cover the third's rows exactly, or leave one analysis out."
    return InputError(
        f"{cause}, so a subtraction could show those. {cure} `unpooled check` lists such rows at "
        f"each party. {_lowering(study)}"
    )


def _too_few_set_apart(study: Study) -> InputError:
    splits = derived_splits(study, Definitions.of(study))
    names = listed(dict.fromkeys(split.owner for split in splits)) or "the filter"
    return InputError(
        f"A condition in {names} sets apart under {counted(study.min_count, 'row')} that some "
        "party does not hold, by itself or beside a like condition in this analysis or an "
        "earlier one, so a subtraction could show those. Widen it or leave it out, and let "
        "cut points be the same or further apart. `unpooled check` lists such rows at each "
        "party. No result was opened."
    )


def _lowering(study: Study) -> str:
    return (
        f"A lower --min-count than {study.min_count:,} lets results rest on fewer people, and at 1 "
        "their rows can be worked out. No result was opened."
    )
