"""The audit: attack a study from every side, check the attacks against a control, and advise.

The study runs once as given, and rows are counted. It runs again with a fifth of each party's rows
kept out. Those rows were held by nobody, so a guess that matches one shows how much luck can do,
and they are the non-members of the membership test.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from unpooled.audit.knowledge import Guess
from unpooled.audit.marking import Truth
from unpooled.audit.trial import Haul, Trial
from unpooled.data.table import Matrix, Table
from unpooled.disclosure import Sent
from unpooled.errors import InputError, PrivacyError
from unpooled.listener import Listener
from unpooled.result import Result
from unpooled.schema import Category, Schema
from unpooled.study import Study

_CONTROL_SHARE = 0.2
_TELLING_AUC = 0.75
_WIDE_GAP = 0.02


class Figures(msgspec.Struct, kw_only=True):
    """What one attacker, a party or a coalition, got."""

    name: str
    members: Sequence[str]
    rows_recovered: int
    labels_recovered: int
    first_leak_round: int | None
    false_guesses: int
    control_recovered: int | None = None
    membership_auc: float | None = None
    rows_held: int = 0
    rows_lost: int = 0  # of its own rows, to any attacker


class RecoveredRow(msgspec.Struct):
    party: str
    where: str
    round: int
    values: dict[str, float | str]
    label: float | str | None


@dataclass(frozen=True)
class Findings:
    study: Study
    outcome: Result | None  # None: the guard refused before there was a model
    parties: list[Figures]
    coalitions: list[Figures]
    rows: list[RecoveredRow]
    labels_recovered: int
    logs: Mapping[str, Sequence[Sent]]
    control_rows: int = 0
    recommended: str = ""
    reason: str = ""

    @property
    def attackers(self) -> list[Figures]:
        return [*self.parties, *self.coalitions]

    @property
    def control_recovered(self) -> int | None:
        counts = [a.control_recovered for a in self.attackers if a.control_recovered is not None]
        return sum(counts) if counts else None

    @property
    def membership_auc(self) -> float | None:
        return max(
            (a.membership_auc for a in self.attackers if a.membership_auc is not None), default=None
        )


def audit(tables: Mapping[str, Table | Matrix], study: Study, listener: Listener) -> Findings:
    if len(tables) < 2:
        raise InputError("An audit needs two parties or more. Give a file for each, or --split-by.")
    if study.privacy == "mpc":
        raise InputError(
            "--privacy mpc opens no update or gradient, so the audit has nothing to attack. Audit "
            "--privacy basic or guarded, to see whether this study needs more."
        )
    trial = Trial(tables, study, listener)
    findings = count_recovered(trial)
    findings = replace(
        findings, control_rows=_run_control(trial, study, findings.attackers, listener)
    )
    level, reason = _recommend(findings, tables)
    return replace(findings, recommended=level, reason=reason)


def count_recovered(trial: Trial) -> Findings:
    names = trial.names
    teams = {name: [name] for name in names}
    if len(names) > 2:
        teams |= {f"all but {name}": [other for other in names if other != name] for name in names}
    hauls = {name: trial.attack(members) for name, members in teams.items()}
    lost: dict[tuple[str, int], Guess] = {}
    for haul in hauls.values():
        lost |= {key: g for key, g in haul.rows.items() if g.round <= lost.get(key, g).round}
    figures = [_figures(name, teams[name], haul) for name, haul in hauls.items()]
    for own in figures:
        own.rows_held = sum(trial.truths[name].table.n_rows for name in own.members)
        own.rows_lost = sum(holder in own.members for holder, _ in lost)
    rows = [
        RecoveredRow(
            name, trial.truths[name].table.where(row), g.round, *_readable(g, trial.schema)
        )
        for (name, row), g in sorted(lost.items(), key=lambda item: item[0])
    ]
    labels = len(set().union(*(haul.labels for haul in hauls.values())))
    study = trial.simulation.study
    return Findings(
        study,
        trial.outcome,
        figures[: len(names)],
        figures[len(names) :],
        rows,
        labels,
        trial.simulation.logs,
    )


def _figures(name: str, members: Sequence[str], haul: Haul) -> Figures:
    return Figures(
        name=name,
        members=members,
        rows_recovered=len(haul.rows),
        labels_recovered=len(haul.labels),
        first_leak_round=min((guess.round for guess in haul.rows.values()), default=None),
        false_guesses=len(haul.wrong),
    )


def _run_control(
    trial: Trial, study: Study, attackers: Sequence[Figures], listener: Listener
) -> int:
    """Fill in each attacker's control and membership figures. Gives the number of control rows."""
    random, holdings = np.random.default_rng(study.seed), trial.simulation.holdings
    out = {
        n: random.permutation(h.n_rows) < int(_CONTROL_SHARE * h.n_rows)
        for n, h in holdings.items()
    }
    try:
        second = Trial({n: h.keep(~out[n]).table for n, h in holdings.items()}, study, Listener())
    except (InputError, PrivacyError):
        listener.warn("The study does not run on four fifths of the rows, so it has no control.")
        return 0
    absent = {
        n: Truth.of(h.keep(out[n]), second.schema) for n, h in holdings.items() if out[n].any()
    }
    for figures in attackers:
        wrong = second.attack(figures.members).wrong
        theirs = [truth for name, truth in absent.items() if name not in figures.members]
        figures.control_recovered = sum(any(len(t.matches(g)) for t in theirs) for g in wrong)
        figures.membership_auc = second.membership_auc(figures.members, absent)
    return sum(truth.table.n_rows for truth in absent.values())


def _recommend(findings: Findings, tables: Mapping[str, Table | Matrix]) -> tuple[str, str]:
    study, lost = findings.study, len(findings.rows)
    proof = "dp has a proof, and mpc shows only the final model; neither serves the Perceptron."
    if study.privacy == "dp":
        return "dp", "Its guarantee is a proof, and does not rest on this audit."
    guarded, said = findings, ""
    if study.privacy == "basic":
        said = f"With basic, {lost:,} rows were recovered. "
        try:
            stricter = msgspec.structs.replace(study, privacy="guarded")
            guarded = count_recovered(Trial(tables, stricter, Listener()))
        except PrivacyError:
            return "mpc", f"{said}A party is too small or too wide for the guard. {proof}"
    if guarded.outcome is None:
        return "mpc", f"{said}The guard refuses this study before there is a model. {proof}"
    if guarded.rows:
        return "dp", f"{said}With guarded, {len(guarded.rows):,} rows were recovered. {proof}"
    training = guarded.outcome.model.training
    gap = "" if training.gap_bound is None else f" with a gap of at most {training.gap_bound:.2%}"
    said += f"With guarded, no row was recovered, and it trained for {training.rounds} rounds{gap}."
    if (guarded.membership_auc or 0) >= _TELLING_AUC:
        told = f"membership test reached an AUC of {guarded.membership_auc:.2f}"
        return "dp", f"{said} But the {told}, so a known person's presence can show. {proof}"
    if (training.gap_bound or 0) > _WIDE_GAP:
        said += f" To narrow that, use {'--solver lbfgs or ' * study.relays}--privacy mpc."
    return "guarded", f"{said} The count is a measurement, not a proof; for a proof, use dp."


def _readable(guess: Guess, schema: Schema) -> tuple[dict[str, float | str], float | str | None]:
    _, centre, scale = schema.scaling()
    original, values = guess.row * scale + centre, {}
    for feature, span in schema.spans():
        names = feature.encoded_names()
        if isinstance(feature, Category):
            value: float | str = names[int(original[span].argmax())][len(feature.name) + 1 :]
            values[feature.name] = value
        else:
            rounded = np.where(np.abs(original[span]) < 1e-7 * scale[span], 0.0, original[span])
            cells = zip(names, rounded, strict=True)
            values |= {name: float(f"{x:.7g}") for name, x in cells if x or len(names) == 1}
    if np.isnan(guess.label):
        return values, None
    classes = schema.label.classes
    return values, classes[int(guess.label)] if classes else float(f"{guess.label:.7g}")
