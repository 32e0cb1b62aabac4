"""What an audit concludes, and the level that it recommends.

No count can show `basic` or `guarded` to be safe, so it is neither.
"""

from unpooled.audit.findings import Findings
from unpooled.audit.trial import Trial
from unpooled.errors import InputError
from unpooled.models.linear.openings import DISPERSION
from unpooled.models.linear.other_levels import has_dates
from unpooled.models.registry import family_of
from unpooled.study.privacy import Privacy
from unpooled.text import listed

_MPC = "mpc opens names, row counts and the result, and nothing of training."
_DP = "dp adds noise, and its guarantee is a proof that does not rest on this audit."
_RESULT = (
    "Some of that was read from the final model. Merge each such level with a common one in every "
    "party's file, and leave out a site or a column that rests on a few rows. Under mpc the "
    "disclosure check hides such figures, unless --min-count is 1. Only dp bounds what a result "
    "can tell."
)
_TELLING_AUC = 0.75


def recommend(findings: Findings, trial: Trial | None) -> tuple[str, str]:
    """Return a level and the reason for it, with what the study must change to run there."""
    study, family = findings.study, family_of(findings.study)
    if study.privacy.adds_noise:
        return "dp", f"{_conclusion(findings)} {_DP}"
    refusal = _refusal(trial) if trial else ""
    has_dp = trial and Privacy.DP in family.levels and not has_dates(trial.schema)
    level = Privacy.DP if refusal and has_dp else Privacy.MPC
    changes, advice = family.changes_for(level, study), findings.results.advice(study)
    from_result = {own.name for own in trial.recoveries if own.from_result} if trial else set()
    leaks = any(t.recovered > t.false_guesses for t in findings.recoveries if t.name in from_result)
    said = [
        _conclusion(findings),
        _DP if level.adds_noise else _MPC * (not study.privacy.uses_engine),
        f"To run there, {listed(changes, quote=False)}." if changes else "",
        refusal and f"mpc would refuse this study: {refusal}",
        advice if level.uses_engine else "",
        _RESULT if leaks and level.uses_engine and not findings.results.leaking else "",
    ]
    return str(level), " ".join(filter(None, said))


def _conclusion(findings: Findings) -> str:
    """Say what was found, and how little a zero says."""
    level, results = findings.study.privacy, findings.results
    if results.refusal:
        return (
            "The disclosure check refuses this analysis, so it gives no figure away. All parties "
            "do learn that it was refused, and why."
        )
    if lost := findings.losses:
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
    if level.uses_engine and (unused := _unused(findings)):
        said += f" The run also opened {listed(unused, quote=False)}, for which the audit knows "
        said += "no recovery."
    if findings.outcome is None:
        said += " The guard refused this study before there was a model."
    if (auc := findings.membership_auc or 0) >= _TELLING_AUC:
        said += f" A known person's presence can show: the membership test's AUC is {auc:.2f}."
    return said


def _unused(findings: Findings) -> list[str]:
    study, family = findings.study, family_of(findings.study)
    opened = {
        "the quartiles": study.estimator_type == "description",
        "the thresholds": study.supervised and not family.shares_rows,
        "the dispersion": DISPERSION in family.openings(study),
        "the held-out metrics": study.holdout,
        "the scores of --cv": study.cv,
        "each party's metrics": study.leave_party_out,
    }
    return [name for name, given in opened.items() if given]


def _refusal(trial: Trial) -> str:
    study = trial.simulation.study
    if study.privacy.uses_engine or not trial.family.shares_rows:
        return ""
    try:
        trial.family.check_size(study, trial.schema, trial.rows)
        for table in trial.simulation.party_tables.values():
            trial.family.check_secure(table, study)
    except InputError as error:
        return str(error)
    return ""
