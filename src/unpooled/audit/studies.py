"""The audit of an analysis, or of a study file's analyses one by one and together."""

from dataclasses import dataclass
from typing import cast

import msgspec

from unpooled.audit.findings import AttackerResult, Findings, RecoveredRow, with_control
from unpooled.audit.linear_trial import LinearTrial
from unpooled.audit.recommendation import recommend
from unpooled.audit.results.comparison import Results
from unpooled.audit.results.run import ONLY, StudyRun, Tables, with_min_count
from unpooled.audit.results.sites import label_of
from unpooled.audit.results.tally import tallies_of, teams_of, whole_rows
from unpooled.audit.tree_trial import TreeTrial
from unpooled.audit.trial import Trial
from unpooled.errors import InputError, PrivacyError
from unpooled.listener import Listener
from unpooled.models.describe.family import Describe
from unpooled.models.linear.family import LinearFamily
from unpooled.models.registry import family_of
from unpooled.models.trees.family import TreeFamily
from unpooled.protocols.analyses import TitledListener
from unpooled.schema.conformance import as_declared
from unpooled.study.base import Study
from unpooled.study.file import StudyFile

_NEARLY = "each cell as written or to 1% of its spread"


@dataclass
class StudyFindings:
    analyses: dict[str, Findings | str]  # or why one could not be audited
    together: Results
    advice: str  # on what the analyses give away together

    @property
    def audited(self) -> dict[str, Findings]:
        return {name: own for name, own in self.analyses.items() if isinstance(own, Findings)}

    @property
    def rows_recovered(self) -> int:
        rows = {(row.party, row.where) for own in self.audited.values() for row in own.rows}
        return len(rows | whole_rows([mark for _, mark in self.together.certain]).keys())


def audit(tables: Tables, study: Study, listener: Listener) -> Findings:
    _check(tables, study)
    return _Runs(tables, study, listener).findings(ONLY, study, tables, listener)


def audit_study(tables: Tables, study_file: StudyFile, listener: Listener) -> StudyFindings:
    _check(tables, next(iter(study_file.analyses.values())))
    runs, analyses = _Runs(tables, study_file, listener), dict[str, Findings | str]()
    declared = {party: as_declared(own, study_file.dictionary) for party, own in tables.items()}
    for name, study in study_file.analyses.items():
        try:
            _check(tables, study)
            analyses[name] = runs.findings(name, study, declared, TitledListener(listener, name))
        except InputError as error:
            analyses[name] = str(error)
    reasons = {name: why for name, why in analyses.items() if isinstance(why, str)}
    if len(reasons) == len(analyses):
        raise InputError(" ".join(f"{name}: {why}" for name, why in reasons.items()))
    for name, why in reasons.items():
        listener.warn(f"{name} was not audited. {why}")
    together = runs.results(None)
    return StudyFindings(analyses, together, together.advice(study_file.overall))


def _check(tables: Tables, study: Study) -> None:
    if len(tables) < 2:
        raise InputError("An audit needs two parties or more. Give a file for each, or --split-by.")
    if not isinstance(family_of(study), LinearFamily | TreeFamily | Describe):
        raise InputError(
            f"The audit has no recovery for --model {study.model}. See docs/privacy.md instead."
        )


class _Runs:
    """The study as it is given, and under mpc with the disclosure check the other way round."""

    def __init__(self, tables: Tables, plan: Study | StudyFile, listener: Listener) -> None:
        self._studies = {ONLY: plan} if isinstance(plan, Study) else plan.analyses
        privacy = next(iter(self._studies.values())).privacy
        self._min_count = min(study.min_count for study in self._studies.values())
        self._other_count = 1 if self._min_count > 1 else Study().min_count
        # Under dp no figure is exact, and a party's held-out rows cannot be drawn again.
        self._own = None if privacy.adds_noise else StudyRun(tables, plan, listener)
        self._other = None
        if privacy.uses_engine:
            self._other = StudyRun(tables, with_min_count(plan, self._other_count), Listener())

    def results(self, name: str | None) -> Results:
        """Try the recoveries from results, on one analysis or with no name on all together."""

        def of(run: StudyRun, min_count: int) -> Results:
            failed = run.failures.get(name) if name is not None else None
            return Results(tallies_of(run, name), failed.message if failed else "", None, min_count)

        if self._own is None:
            return Results()
        results = of(self._own, self._min_count)
        results.compared = of(self._other, self._other_count) if self._other else None
        return results

    def findings(self, name: str, study: Study, tables: Tables, listener: Listener) -> Findings:
        run, results, trial = self._own, self.results(name), None
        # What runs once the check is off was refused by the check, and is no mistake of the user's.
        is_refused = bool(
            results.refusal
            and self._other_count == 1
            and self._other
            and name in self._other.analyses
        )
        if results.refusal and not is_refused:
            error, results.refusal = cast(StudyRun, run).failures[name].error, ""
            if not (isinstance(error, PrivacyError) and study.privacy.has_guard):
                raise error
        family = family_of(study)
        if not (is_refused or study.vertical or isinstance(family, Describe)):
            plain = msgspec.structs.replace(study, leave_party_out=False)
            has_spoken = run is not None and name in run.analyses
            kind = LinearTrial if isinstance(family, LinearFamily) else TreeTrial
            trial = kind(tables, plain, Listener() if has_spoken else listener)
        findings = _begun(trial, run, name, study, tables, listener)
        findings.study = msgspec.structs.replace(
            findings.study, leave_party_out=study.leave_party_out
        )
        _add_results(findings, results)
        findings.recommended, findings.reason = recommend(findings, trial)
        return findings


def _begun(
    trial: Trial | None,
    run: StudyRun | None,
    name: str,
    study: Study,
    tables: Tables,
    listener: Listener,
) -> Findings:
    """Return what a trial of the training finds, or findings of nothing if there is no trial."""
    if trial is not None:
        return with_control(trial, listener)
    assert run is not None
    attackers = [
        AttackerResult(
            name=team,
            members=members,
            rows_held=sum(tables[party].n_rows for party in members),
            holds_two_roles=len(set(members) & set(run.roles)) > 1,
        )
        for team, members in teams_of(run.parties).items()
    ]
    outcome = run.analyses[name].outcome if name in run.analyses else None
    parties, coalitions = attackers[: len(tables)], attackers[len(tables) :]
    return Findings(
        study, outcome, parties, coalitions, [], [], set(), set(), run.logs, run.roles, "exactly"
    )


def _add_results(findings: Findings, results: Results) -> None:
    """Add to the totals what was recovered from the results for certain."""
    findings.results, certain = results, results.certain
    if findings.outcome is None:
        return
    model = findings.outcome.model
    label = label_of(model) if model.study.supervised else None
    known = {(row.party, row.where): row for row in findings.rows}
    for person, cells in whole_rows([mark for _, mark in certain]).items():
        names = [*dict.fromkeys(t.recovery.name for t, mark in certain if mark.person == person)]
        if person not in known:
            values = {column: value for column, value in cells.items() if column != label}
            outcome = _as_written(cells.get(label or ""), model.schema.label.classes)
            known[person] = RecoveredRow(*person, None, values, outcome, [])
            findings.rows.append(known[person])
            findings.precision = _NEARLY
        known[person].recoveries += names
    for _, mark in certain:
        if mark.person and mark.about == label:
            findings.labels.add(mark.person)
        elif mark.person and mark.person not in known:
            findings.cells.add((mark.person, mark.about))
    tallies = [tally for tally in results.leaking if not tally.recovery.guesses]
    for attacker in findings.attackers:
        marks = [mark for tally in tallies for mark in tally.by_attacker.get(attacker.name, ())]
        attacker.rows |= whole_rows(marks).keys()
        attacker.labels |= {m.person for m in marks if m.person and m.right and m.about == label}
        attacker.rows_lost = sum(row.party in attacker.members for row in findings.rows)


def _as_written(label: float | str | None, classes: tuple[str, ...]) -> float | str | None:
    return classes[int(label)] if classes and label is not None else label
