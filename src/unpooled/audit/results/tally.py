"""Trying every recovery from every side, and adding up what the marks come to."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from unpooled.audit.attempt import Allowance
from unpooled.audit.results.claims import Mark, NotTried, marked
from unpooled.audit.results.recoveries import OF_ONE_ANALYSIS, OF_SEVERAL_ANALYSES, ResultRecovery
from unpooled.audit.results.run import StudyRun

Person = tuple[str, str]  # a party, and a place in its file

_LUCK = 2.5  # standard deviations by which guesses must beat their control


@dataclass
class Tally:
    """What one recovery got, by attacker."""

    recovery: ResultRecovery
    by_attacker: dict[str, list[Mark]] = field(default_factory=dict)
    not_tried: set[str] = field(default_factory=set)

    @cached_property
    def marks(self) -> list[Mark]:
        """One for each cell or statement.

        Of guesses only the first counts. If some attackers beat the control, only theirs do.
        """
        kept, every = dict[Hashable, Mark](), list(self.by_attacker.values())
        for marks in [
            own for own in every if self.recovery.guesses and _beats_control(own)
        ] or every:
            for mark in marks:
                first = kept.setdefault(mark.key, mark)
                is_better = (mark.right, len(mark.row)) > (first.right, len(first.row))
                kept[mark.key] = mark if is_better and not self.recovery.guesses else first
        return list(kept.values())

    @property
    def counts(self) -> tuple[int, int, int]:
        """How many it got right and wrong, and how many the control gets right."""
        units: dict[Hashable, list[Mark]] = defaultdict(list)
        for mark in self.marks:
            units[mark.person if self.recovery.unit == "row" else mark.key].append(mark)
        right = sum(all(mark.right for mark in unit) for unit in units.values())
        blind = sum(all(mark.blind_right for mark in unit) for unit in units.values())
        return right, len(units) - right, blind

    @property
    def leaks(self) -> bool:
        """Whether an attacker could trust what it claims, or guesses better than luck explains."""
        right, wrong, _ = self.counts
        return (right > wrong and not self.recovery.guesses) or _beats_control(self.marks)

    @property
    def rows(self) -> int:
        return len(whole_rows(self.marks))

    @property
    def attackers(self) -> list[str]:
        return [
            name
            for name, marks in self.by_attacker.items()
            if (_beats_control(marks) if self.recovery.guesses else any(m.right for m in marks))
        ]


def _beats_control(marks: Sequence[Mark]) -> bool:
    """Apply McNemar's test to the answers on which a recovery and its control differ."""
    gains = [mark.right - mark.blind_right for mark in marks]
    return sum(gains) > _LUCK * math.sqrt(sum(map(abs, gains)))


def teams_of(parties: Sequence[str]) -> dict[str, list[str]]:
    """List each party, and then each coalition of all parties but one."""
    teams = {name: [name] for name in parties}
    for name in parties if len(parties) > 2 else ():
        teams[f"all but {name}"] = [other for other in parties if other != name]
    return teams


def tallies_of(run: StudyRun, name: str | None) -> list[Tally]:
    """Try the recoveries on one analysis, or with no name on all analyses together."""
    tallies = [Tally(own) for own in (OF_SEVERAL_ANALYSES if name is None else OF_ONE_ANALYSIS)]
    analyses = [own for key, own in run.analyses.items() if name in (None, key)]
    left = {tally.recovery.name: tally.recovery.work for tally in tallies}
    # Coalitions know most, so they go first. No attacker takes over half of an allowance.
    teams = dict(sorted(teams_of(run.parties).items(), key=lambda team: -len(team[1])))
    # One that holds two of the engine's roles has no need of the results.
    teams = {k: own for k, own in teams.items() if len(set(own) & set(run.roles)) < 2}
    teams |= {run.helper: [run.helper]} if run.helper else {}
    for attacker, members in teams.items() if analyses else ():
        seen, truth = [run.seen_by(members, own) for own in analyses], run.outside(members)
        for tally in tallies:
            if (recovery := tally.recovery).by_helper != (attacker == run.helper):
                continue
            allowance = Allowance(granted := min(left[recovery.name], recovery.work / 2))
            found = list(recovery.attempt(seen if name is None else seen[0], allowance))
            left[recovery.name] -= granted - allowance.left
            tally.not_tried |= {own.reason for own in found if isinstance(own, NotTried)}
            claims = [own for own in found if not isinstance(own, NotTried)]
            tally.by_attacker[attacker] = list(marked(claims, truth))
    return tallies


def whole_rows(marks: Sequence[Mark]) -> Mapping[Person, dict[str, float | str]]:
    """Return the cells of each person of whom every column that was used has been recovered."""
    cells: dict[Person, dict[str, float | str]] = defaultdict(dict)
    for mark in marks:
        if mark.right and mark.person:
            cells[mark.person][mark.about] = mark.value
    return {
        mark.person: cells[mark.person]
        for mark in marks
        if mark.person and mark.row and mark.row <= cells[mark.person].keys()
    }
