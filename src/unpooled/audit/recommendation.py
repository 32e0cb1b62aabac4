"""The level to recommend. No count can show `basic` or `guarded` to be safe, so it is neither."""

from unpooled.audit.trial import Trial
from unpooled.errors import InputError
from unpooled.models.linear.other_levels import has_dates
from unpooled.study.privacy import Privacy
from unpooled.text import listed

_MPC = "mpc opens names, row counts and the result, and nothing of training."
_DP = "dp adds noise, and its guarantee is a proof that does not rest on this audit."
_RESULT = (
    "What was read from the result, mpc does not stop. Merge each such level with a common one in "
    "every party's file, and leave out a site or a column that rests on a few rows. Only dp "
    "bounds what a result can tell."
)


def recommend(trial: Trial, result_leaks: bool) -> tuple[str, str]:
    """A level and the reason for it, with what the study must change in order to run there."""
    study = trial.simulation.study
    if study.privacy.adds_noise:
        return "dp", _DP
    refusal = _refusal(trial)
    level = (
        Privacy.DP
        if refusal and Privacy.DP in trial.family.levels and not has_dates(trial.schema)
        else Privacy.MPC
    )
    changes = trial.family.changes_for(level, study)
    said = [
        _DP if level.adds_noise else _MPC,
        f"To run there, {listed(changes, quote=False)}." if changes else "",
        refusal and f"mpc would refuse this study: {refusal}",
        _RESULT if result_leaks and level.uses_engine else "",
    ]
    return str(level), " ".join(filter(None, said))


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
