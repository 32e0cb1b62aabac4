"""The findings of one analysis, and the trial that attacks its training beside a control.

The study runs once as given, and rows are counted. It runs again with a fifth of each party's rows
kept out. Those rows were held by nobody, so a guess that matches one shows how much luck can do,
and they are the non-members of the membership test.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from unpooled.audit.attempt import NOTHING, Guess
from unpooled.audit.marking import Place, Recovered, guessed_blind
from unpooled.audit.results.comparison import Results
from unpooled.audit.results.tally import Person
from unpooled.audit.trial import Recovery, Trial
from unpooled.errors import InputError, PrivacyError
from unpooled.listener import Listener
from unpooled.models.registry import family_of
from unpooled.runs.log import Sent
from unpooled.runs.result import Result
from unpooled.schema.types import Schema
from unpooled.study.base import Study
from unpooled.text import counted

_CONTROL_SHARE = 0.2


class AttackerResult(msgspec.Struct, kw_only=True):
    """What one attacker, a party or a coalition, got."""

    name: str
    members: Sequence[str]
    rows: set[Person] = set()
    labels: set[Person] = set()
    first_leak_round: int | None = None
    false_guesses: int = 0
    control_recovered: int | None = None
    membership_auc: float | None = None
    rows_held: int
    rows_lost: int = 0  # of its own rows, to any attacker
    holds_two_roles: bool  # of the secure engine: then it could have every row, not only these

    @property
    def rows_recovered(self) -> int:
        return len(self.rows)


class RecoveryResult(msgspec.Struct, kw_only=True):
    """What one recovery got, over all attackers."""

    name: str
    title: str
    unit: str
    recovered: int
    one_of_a_kind: int | None  # of those rows, the ones that no other outsider's row equals
    false_guesses: int
    control: int | None = None
    tried: int
    not_tried: list[str]


class RecoveredRow(msgspec.Struct):
    party: str
    where: str
    round: int | None  # None: from the result
    values: dict[str, float | str]
    label: float | str | None
    recoveries: list[str]


@dataclass
class Findings:
    study: Study
    outcome: Result | None  # None: the guard or the disclosure check refused the analysis
    parties: list[AttackerResult]
    coalitions: list[AttackerResult]
    recoveries: list[RecoveryResult]
    rows: list[RecoveredRow]
    labels: set[Person]
    cells: set[tuple[Person, str]]  # with the column
    logs: Mapping[str, Sequence[Sent]]
    roles: tuple[str, ...]  # of the secure engine
    precision: str  # to which the rows were recovered
    control_rows: int = 0
    guessed_blind: int = 0
    results: Results = field(default_factory=Results)
    recommended: str = ""
    reason: str = ""

    @property
    def shared(self) -> str:
        """What two roles of the secure engine could rebuild."""
        return "every row" if family_of(self.study).shares_rows else "each party's histograms"

    @property
    def losses(self) -> list[str]:
        """How many rows, labels, cells and other things were recovered, in words."""
        counts = {"row": len(self.rows), "label": len(self.labels), "cell": len(self.cells)}
        counts |= {unit: self.results.total(unit) for unit in ("count", "value")}
        units = {"cell": "single cell", "count": "small count", "value": "rare value"}
        return [counted(count, units.get(unit, unit)) for unit, count in counts.items() if count]

    @property
    def attackers(self) -> list[AttackerResult]:
        return [*self.parties, *self.coalitions]

    @property
    def control_recovered(self) -> int | None:
        counts = [a.control_recovered for a in self.attackers if a.control_recovered is not None]
        return sum(counts) if counts else None

    @property
    def membership_auc(self) -> float | None:
        areas = [a.membership_auc for a in self.attackers if a.membership_auc is not None]
        return max(areas, default=None)


def with_control(trial: Trial, listener: Listener) -> Findings:
    findings = count_recovered(trial)
    findings.guessed_blind = guessed_blind(trial.truths, trial.teams.values())
    _run_control(trial, findings, listener)
    return findings


def count_recovered(trial: Trial) -> Findings:
    def person(place: Place) -> Person:
        return place[0], trial.truths[place[0]].table.where(place[1])

    attacks = trial.attacks()
    by_attacker = {name: Recovered.joined(own.values()) for name, own in attacks.items()}
    by_recovery = {
        r: Recovered.joined(own[r.name] for own in attacks.values()) for r in trial.recoveries
    }
    lost = Recovered.joined(by_attacker.values())
    results = [
        AttackerResult(
            name=name,
            members=trial.teams[name],
            first_leak_round=min((guess.round for guess in got.rows.values()), default=None),
            false_guesses=len(got.wrong),
            rows_held=sum(trial.truths[member].table.n_rows for member in trial.teams[name]),
            holds_two_roles=len(set(trial.teams[name]) & set(trial.roles)) > 1,
            rows=set(map(person, got.rows)),
            labels=set(map(person, got.labels | got.read_right)),
        )
        for name, got in by_attacker.items()
    ]
    rows = [
        RecoveredRow(
            name,
            trial.truths[name].table.where(row),
            guess.round,
            trial.readable(guess),
            _label(guess, trial.schema),
            [recovery.name for recovery, got in by_recovery.items() if (name, row) in got.rows],
        )
        for (name, row), guess in sorted(lost.rows.items(), key=lambda item: item[0])
    ]
    for result in results:
        result.rows_lost = sum(holder in result.members for holder, _ in lost.rows)
    count, names = len(trial.names), trial.schema.encoded_names() if lost.cells else []
    return Findings(
        trial.simulation.study,
        trial.outcome,
        results[:count],
        results[count:],
        [_tally(recovery, got) for recovery, got in by_recovery.items()],
        rows,
        set(map(person, lost.labels | lost.read_right)),
        {(person(place), names[column]) for place, column in lost.cells},
        trial.simulation.logs,
        trial.roles,
        trial.precision,
    )


def _tally(recovery: Recovery, got: Recovered) -> RecoveryResult:
    left_out = sorted(got.not_tried)
    if got.tried:  # so what one attacker could not begin, another could
        left_out = [text.replace(NOTHING, "some attackers, since", 1) for text in left_out]
    reads, labels = got.read.values(), recovery.unit == "label"
    return RecoveryResult(
        name=recovery.name,
        title=recovery.title,
        unit=recovery.unit,
        recovered=len(got.rows) + len(got.cells) + len(got.read_right),
        one_of_a_kind=len(got.one_of_a_kind) if recovery.unit == "row" else None,
        false_guesses=len(got.wrong) + sum(read.right is False for read in reads),
        control=sum(read.blind_right for read in reads) if labels else None,
        tried=len(reads) if labels else got.tried,
        not_tried=left_out,
    )


def _run_control(trial: Trial, findings: Findings, listener: Listener) -> None:
    """Fill in the control and membership results."""
    random, kept, left_out = np.random.default_rng(findings.study.seed), {}, {}
    for name, own in trial.simulation.party_tables.items():
        out = random.permutation(own.n_rows) < int(_CONTROL_SHARE * own.n_rows)
        kept[name] = own.keep(~out).as_given
        if out.any():
            left_out[name] = own.keep(out)
    try:
        second = type(trial)(kept, findings.study, Listener())
    except (InputError, PrivacyError):
        listener.warn("The study does not run on four fifths of the rows, so it has no control.")
        return
    absent = {name: second.truth_of(own) for name, own in left_out.items()}
    attacks, lucky = second.attacks(), Counter[str]()
    for results in findings.attackers:
        theirs = [truth for name, truth in absent.items() if name not in results.members]
        hits = {name: got.lucky(theirs) for name, got in attacks[results.name].items()}
        lucky.update(hits)
        results.control_recovered = sum(hits.values())
        results.membership_auc = second.membership_auc(results.members, absent)
    for tally in findings.recoveries:
        tally.control = tally.control if tally.unit == "label" else lucky[tally.name]
    findings.control_rows = sum(own.n_rows for own in left_out.values())


def _label(guess: Guess, schema: Schema) -> float | str | None:
    if np.isnan(guess.label):
        return None
    classes = schema.label.classes
    return classes[int(guess.label)] if classes else float(f"{guess.label:.7g}")
