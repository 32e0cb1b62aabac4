"""The baseline table under the disclosure check, from what each party hands in to the exit."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Flags, Floats, Indices
from unpooled.models.describe.checked_moments import CHECK_INPUTS, CheckedMoments
from unpooled.models.describe.moments import of_samples
from unpooled.models.describe.openings import BASELINE_TABLE
from unpooled.models.describe.outside_suppression import NumberVerdicts, OutsideSuppression
from unpooled.models.describe.quartile_check import POWERS_OF_TEN, powers_exceeded
from unpooled.models.describe.quartiles import Quartiles
from unpooled.models.describe.summary import Counts, Summary, has_too_few_rows, with_gaps_marked
from unpooled.models.describe.suppression import Groups
from unpooled.models.describe.survey import Levels, survey
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import Figure, Findings
from unpooled.mpc.job import Inputs, Program
from unpooled.mpc.secret import Secret, stack
from unpooled.protocols.decisions.joint import summed
from unpooled.protocols.decisions.segments import Segments
from unpooled.stats.numbers import Numbers


class _Numbers(NamedTuple):
    """What is decided of the numbers."""

    samples: Indices  # by number: that of all rows, and those of the shown groups
    verdicts: NumberVerdicts
    moments: Secret  # of those samples, rounded


class SummariseChecked(Program, frozen=True, kw_only=True):
    columns: list[Levels]
    groups: Levels
    numbers: list[int]
    min_count: int

    def compute(self, engine: Engine, inputs: Inputs) -> Findings:
        """Find the `Summary`, or None if there are too few rows."""
        cells = stack([party["cells"] for party in inputs])
        sizes, rules = cells[:, : self.columns[0].count].sum(axis=1), self._rules
        if has_too_few_rows(sizes, self.min_count):
            return Findings.public(None)
        totals, count = np.concatenate([cells.sum(axis=2), sizes], 1), cells.shape[1]
        lines = survey([*self.columns, self.groups], totals, summed(inputs), self.min_count)
        groups = rules.groups(sizes, *(flags[count:] for flags in lines))
        is_site = lines.is_site[count:][groups.shown]
        if len(groups.hidden):
            is_site = np.append(is_site, False)  # for their remainder

        columns, kept = Segments([column.count for column in self.columns]), lines.possible[:count]
        # A second column of the sites could give the hidden ones away, by breaking a tie otherwise.
        hides_sites = bool(lines.is_site[count:][groups.hidden].any())
        level_is_site = lines.is_site[:count] & (not hides_sites)
        cells, hidden = groups.merged(cells), np.zeros((count, 1 + len(is_site)), bool)
        hidden[kept] = rules.counts(
            Segments(columns.sums(1 * kept)),
            cells[:, kept],
            lines.is_missing[:count][kept],
            level_is_site[kept],
            is_site,
        )
        counts = Counts(groups, cells.sum(axis=0), hidden, self.columns[0].count)
        if not self.numbers:
            return Findings.of(counts.figure(), lambda opened: Summary(counts=counts.read(opened)))
        numbers = self._judge_numbers(
            inputs, groups, hidden[columns.starts[self.numbers]], np.append(False, is_site)
        )
        of_one_party = np.tile(np.append(False, lines.is_site[count:]), len(self.numbers))
        return self._findings(inputs, counts, numbers, of_one_party)

    @property
    def _rules(self) -> OutsideSuppression:
        return OutsideSuppression(self.min_count)

    def _judge_numbers(
        self, inputs: Inputs, groups: Groups, count_hidden: Flags, is_site: Flags
    ) -> _Numbers:
        every = np.arange(inputs[0]["count"].shape[0]).reshape(len(self.numbers), -1)
        samples = every[:, groups.places]

        def judged(counts: Numbers) -> Numbers:
            """Return the counts of all rows, of each shown group, and of any remainder."""
            return np.concatenate([counts[..., :1], groups.merged(counts[..., 1:])], -1)

        given = of_samples(inputs, every, "count", "coarse count", "supports")
        exact, coarse, supports = map(judged, given.values())
        counts = exact + (coarse - exact) * (1 * count_hidden)
        weights = counts[..., : samples.shape[1]].reshape(len(inputs), -1)
        moments = CheckedMoments(of_samples(inputs, samples.ravel(), *CHECK_INPUTS), weights)
        dominated = moments.dominated().reshape(*samples.shape)
        verdicts = self._rules.numbers(counts, supports, dominated, count_hidden, is_site)
        return _Numbers(samples, verdicts, moments.rounded())

    def _findings(
        self, inputs: Inputs, counts: Counts, numbers: _Numbers, of_one_party: Flags
    ) -> Findings:
        """Gather the figures. Quartiles are found now if their windows were known beforehand."""
        samples, (has_mean, dominated, shown_detail), moments = numbers
        detail = np.zeros(len(of_one_party), int)
        detail[samples] = shown_detail
        figures = {
            "counts": counts.figure(),
            "moments": Figure(BASELINE_TABLE, moments, hidden=~has_mean.ravel()),
        }
        without_mean = samples[(shown_detail > 1) & ~has_mean]
        if "below" in inputs[0] and detail.any():
            step = Quartiles(
                detail=detail.tolist(), min_count=self.min_count, of_one_party=tuple(of_one_party)
            )
            figures["quartiles"] = step.figure(summed(inputs), inputs)
        elif len(without_mean):
            weights = summed(inputs)["beyond powers"][:, without_mean]
            powers = powers_exceeded(weights, self.min_count)
            figures["powers"] = Figure(BASELINE_TABLE, powers, hidden=False)

        def summary(opened: Mapping[str, Floats]) -> Summary:
            digits, exponents = opened["moments"][..., has_mean.ravel()]
            powers = zip(without_mean.tolist(), opened.get("powers", ()), strict=False)
            return Summary(
                counts=counts.read(opened["counts"]),
                described=samples[has_mean].tolist(),
                moments=digits * 2.0**exponents,
                detail=detail.tolist(),
                quartiles=with_gaps_marked(opened["quartiles"]) if "quartiles" in opened else None,
                steps=2.0**exponents,
                dominated=samples[dominated].tolist(),
                reaches={sample: float(POWERS_OF_TEN[round(power)]) for sample, power in powers},
                of_one_party=of_one_party.tolist(),
            )

        return Findings(figures, summary)
