"""The secure job that comes before every fit, and decides whether the analysis may run.

Who sends what: each party hands in shares of its number of rows, of the rows that it left out, of
the rows by which this analysis differs from the earlier ones, and of its columns' typical sizes.

Who learns what: the first reason to refuse the analysis, if there is one, and then nothing else.
Otherwise all learn the rows left out, and each party its verdicts on units.

Assumes: as for `protocols.secure`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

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
from unpooled.privacy.disclosure.filters import Difference, Filters
from unpooled.privacy.disclosure.outside import coarse_count, outside, safe_counts
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.left_out import ROWS_LEFT_OUT, possible_reasons
from unpooled.protocols.link import malformed
from unpooled.protocols.party import Party
from unpooled.protocols.secure import securely
from unpooled.protocols.units import UNIT_CHECKS, Units, leeway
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
    refusal: int | None = None  # -1 for too few rows, or else the place of a `Difference`
    left_out: list[int] = []
    is_rounded: list[bool] = []
    masked_units: list[list[bool]] = []  # by party


class Screening(Program, frozen=True, kw_only=True):
    min_count: int
    # The places of the differences that are judged, in one list for each set of earlier analyses.
    judged: list[list[int]]

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        held = {name: stack([party[name] for party in inputs], axis=1) for name in inputs[0]}
        tests = self._tests_of_rows(held)
        judged = sum(test.shape[2] for test in tests)
        if "sizes" in held:
            tests.append(leeway(held["sizes"], held["sizes"][:3].sum(axis=1)[:, np.newaxis]))
        figures = {}
        if tests:
            negative = concatenate(tests, axis=2) < 0
            found = negative[0] * negative[1]
            if judged and (refusal := self._first_refusal(found[:, :judged])) is not None:
                return Findings.public(_Verdict(refusal))
            if "sizes" in held:
                apart, masks = found[:, judged:], held["masks"][0]
                figures["units"] = Figure(UNIT_CHECKS, apart + masks - 2 * (apart * masks))
        if "left out" in held:
            counts, coarse = held["left out"][0], held["left out"][1]
            figures["left out"] = Figure(ROWS_LEFT_OUT, self._totals(counts, coarse))
        return Findings(figures, _verdict)

    def _tests_of_rows(self, held: Mapping[str, Secret]) -> list[Secret]:
        """Return pairs of numbers, by party and test. A test fails where both are negative."""
        if self.min_count == 1:
            return []
        rows, admitted = held["rows"][0], held["rows"][1]
        # The second number is 0 only for a party that alone is admitted: all rows are its own.
        tests = [stack([outside(rows) - 2 * self.min_count, admitted - outside(admitted) - 1])]
        if places := [place for group in self.judged for place in group]:
            differing, counting = (held["differences"][k][:, places] for k in range(2))
            tests.append(stack([outside(differing) - self.min_count, -outside(counting)]))
        return tests

    def _first_refusal(self, failed: Secret) -> int | None:
        """Decide the first group of tests in which one fails, and nothing about the others."""
        ends = np.cumsum([0, *map(len, self.judged)])
        failures: Any = failed.sum(axis=0)
        if not (refused := decide(REFUSAL, np.cumsum(failures)[ends] > 0)).any():
            return None
        return [-1, *(group[0] for group in self.judged)][int(refused.argmax())]

    def _totals(self, counts: Secret, coarse: Secret) -> Secret:
        if self.min_count == 1:
            return stack([totals := counts.sum(axis=0), 0 * totals])
        return stack(safe_counts(counts, coarse, self.min_count))


def _verdict(opened: Mapping[str, Floats]) -> _Verdict:
    totals, is_rounded = np.rint(opened.get("left out", np.zeros((2, 0)))).astype(int)
    masked = opened.get("units", np.zeros(0)) > 0.5
    return _Verdict(None, totals.tolist(), (is_rounded > 0).tolist(), masked.tolist())


async def screen(
    party: Party[Any], table: AgreedTable, units: Units, screenings: Screenings, name: str
) -> Screened:
    """Raise `InputError` at every party unless the analysis of this name may run."""
    study, reasons = party.study, possible_reasons(party.study)
    differences = list(screenings.filters.differences(name)) if study.checks_disclosure else []
    masks = units.draw_masks(party)
    inputs = _inputs(study, table, reasons, differences)
    if units.columns:
        inputs |= {"sizes": Input(units.terms, 0), "masks": Input(masks[np.newaxis], 0)}
    judged: dict[tuple[str, ...], list[int]] = {}
    for place, difference in enumerate(differences):
        if screenings.passed.issuperset(difference.earlier):
            judged.setdefault(difference.earlier, []).append(place)
    program = Screening(min_count=study.min_count, judged=list(judged.values()))
    verdict = await securely(party, program, inputs, _Verdict, _ABOUT)
    if verdict.refusal == -1:
        raise _too_few_rows(study)
    if verdict.refusal is not None and verdict.refusal in range(len(differences)):
        raise _too_alike(study, differences[verdict.refusal].earlier)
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


def _inputs(
    study: Study, table: AgreedTable, reasons: Sequence[str], differences: Sequence[Difference]
) -> dict[str, Input]:
    local = table.local
    counts = [getattr(local.left_out, reason) for reason in reasons]
    whole: dict[str, list[list[int]]] = {
        "rows": [[local.n_rows], [local.choice is None or local.choice.is_admitted]],
        "left out": [counts, [coarse_count(count, study.min_count) for count in counts]],
        "differences": [
            [difference.rows.bit_count() for difference in differences],
            [difference.counting for difference in differences],
        ],
    }
    return {name: Input(np.array(rows, np.float64), 0) for name, rows in whole.items() if rows[0]}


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
        cause = f"Its rows differ from those of {listed(earlier)} by {few}"
        cure = "Give both the same rows, make them differ by more, or leave one analysis out."
    else:
        cause = f"Of this analysis, {listed(earlier)}, two add up to the third but for {few}"
        cure = "Make the two filters cover the third's rows exactly, or leave one analysis out."
    return InputError(
        f"{cause}, so a subtraction could show those. {cure} `unpooled check` lists such rows at "
        f"each party. {_lowering(study)}"
    )


def _lowering(study: Study) -> str:
    return (
        f"A lower --min-count than {study.min_count:,} lets results rest on fewer people, and at 1 "
        "their rows can be worked out. No result was opened."
    )
