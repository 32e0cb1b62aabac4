"""The audit: attack a study from every side, check the attacks against a control, and advise.

The study runs once as given, and rows are counted. It runs again with a fifth of each party's rows
kept out. Those rows were held by nobody, so a guess that matches one shows how much luck can do,
and they are the non-members of the membership test.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from unpooled.audit.attempt import NOTHING, Guess
from unpooled.audit.linear_trial import LinearTrial
from unpooled.audit.marking import Recovered, guessed_blind
from unpooled.audit.recommendation import recommend
from unpooled.audit.tree_trial import TreeTrial
from unpooled.audit.trial import Recovery, Trial
from unpooled.errors import InputError, PrivacyError
from unpooled.listener import Listener
from unpooled.models.linear.family import LinearFamily
from unpooled.models.linear.openings import DISPERSION
from unpooled.models.registry import family_of
from unpooled.models.trees.family import TreeFamily
from unpooled.runs.log import Sent
from unpooled.runs.result import Result
from unpooled.schema.types import Schema
from unpooled.study.base import Study
from unpooled.tables.table import Matrix, Table
from unpooled.text import counted, listed

_CONTROL_SHARE = 0.2
_TELLING_AUC = 0.75


class AttackerResult(msgspec.Struct, kw_only=True):
    """What one attacker, a party or a coalition, got."""

    name: str
    members: Sequence[str]
    rows_recovered: int
    labels_recovered: int
    first_leak_round: int | None
    false_guesses: int
    control_recovered: int | None = None
    membership_auc: float | None = None
    rows_held: int
    rows_lost: int  # of its own rows, to any attacker
    holds_two_roles: bool  # of the secure engine: then it could have every row, not only these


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
    round: int
    values: dict[str, float | str]
    label: float | str | None
    recoveries: list[str]


@dataclass
class Findings:
    study: Study
    outcome: Result | None  # None: the guard refused before there was a model
    parties: list[AttackerResult]
    coalitions: list[AttackerResult]
    recoveries: list[RecoveryResult]
    rows: list[RecoveredRow]
    labels_recovered: int
    cells_recovered: int
    logs: Mapping[str, Sequence[Sent]]
    roles: tuple[str, ...]  # of the secure engine
    precision: str  # to which the rows were recovered
    control_rows: int = 0
    guessed_blind: int = 0
    recommended: str = ""
    reason: str = ""

    @property
    def shared(self) -> str:
        """What two roles of the secure engine could rebuild."""
        return "every row" if family_of(self.study).shares_rows else "each party's histograms"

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


def audit(tables: Mapping[str, Table | Matrix], study: Study, listener: Listener) -> Findings:
    if len(tables) < 2:
        raise InputError("An audit needs two parties or more. Give a file for each, or --split-by.")
    if not isinstance(family := family_of(study), LinearFamily | TreeFamily):
        raise InputError(
            f"The audit has no recovery for --model {study.model}. See docs/privacy.md instead."
        )
    if study.leave_party_out:
        raise InputError(
            "The audit has no recovery for the models of --leave-party-out. Leave it out."
        )
    trial = (LinearTrial if isinstance(family, LinearFamily) else TreeTrial)(
        tables, study, listener
    )
    findings = count_recovered(trial)
    findings.guessed_blind = guessed_blind(trial.truths, trial.teams.values())
    _run_control(trial, findings, listener)
    findings.recommended, advice = recommend(trial, _result_leaks(findings, trial))
    findings.reason = f"{_conclusion(findings)} {advice}"
    return findings


def count_recovered(trial: Trial) -> Findings:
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
            rows_recovered=len(got.rows),
            labels_recovered=len(got.labels | got.read_right),
            first_leak_round=min((guess.round for guess in got.rows.values()), default=None),
            false_guesses=len(got.wrong),
            rows_held=sum(trial.truths[member].table.n_rows for member in trial.teams[name]),
            rows_lost=sum(holder in trial.teams[name] for holder, _ in lost.rows),
            holds_two_roles=trial.holds_two_roles(trial.teams[name]),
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
    count = len(trial.names)
    return Findings(
        trial.simulation.study,
        trial.outcome,
        results[:count],
        results[count:],
        [_tally(recovery, got) for recovery, got in by_recovery.items()],
        rows,
        len(lost.labels | lost.read_right),
        len(lost.cells),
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


def _result_leaks(findings: Findings, trial: Trial) -> bool:
    names = {recovery.name for recovery in trial.recoveries if recovery.from_result}
    return any(t.recovered > t.false_guesses for t in findings.recoveries if t.name in names)


def _conclusion(findings: Findings) -> str:
    """What was found, and how little a zero says."""
    level, rows, cells = findings.study.privacy, len(findings.rows), findings.cells_recovered
    lost = [counted(count, unit) for count, unit in [(rows, "row"), (cells, "cell")] if count]
    if lost:
        said = f"At {level}, the audit recovered {listed(lost, quote=False)}."
    elif level.adds_noise:
        said = "At dp, the audit recovered no row."
    else:
        said = (
            f"At {level}, the audit recovered no row of these tables. That does not make {level} "
            "safe: other tables, or a better attack, can give rows away."
        )
    for tally in findings.recoveries:
        if tally.unit == "label" and tally.recovered:
            said += (
                f" Of people who alone hold a level outside an attacker's site, the final model "
                f"gave the label of {tally.recovered:,} in {tally.tried:,}, and a wrong one for "
                f"{tally.false_guesses:,}; a blind guess is right for {tally.control:,}."
            )
    if len(findings.roles) > 2:
        said += (
            f" Any two of {listed(findings.roles, quote=False)}, who compute, could together "
            f"rebuild {findings.shared}. The counts are of what was opened, and leave that out."
        )
    if level.uses_engine:
        study = findings.study
        opened = {
            "the objective": bool(findings.outcome and findings.outcome.model.training.objective),
            "the thresholds": not family_of(study).shares_rows,
            "the standard errors": study.intervals,
            "the dispersion": DISPERSION in family_of(study).openings(study),
            "the held-out metrics": study.holdout,
            "the scores of --cv": study.cv,
        }
        unused = listed([name for name, given in opened.items() if given], quote=False)
        said += f" The run also opened {unused}, for which the audit knows no recovery."
    if findings.outcome is None:
        said += " The guard refused this study before there was a model."
    if (auc := findings.membership_auc or 0) >= _TELLING_AUC:
        said += f" A known person's presence can show: the membership test's AUC is {auc:.2f}."
    return said


def _label(guess: Guess, schema: Schema) -> float | str | None:
    if np.isnan(guess.label):
        return None
    classes = schema.label.classes
    return classes[int(guess.label)] if classes else float(f"{guess.label:.7g}")
