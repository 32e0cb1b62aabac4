"""Why secure training opened no model, in words."""

import numpy as np

from unpooled.errors import BeyondEngine, InputError
from unpooled.models.linear.messages import NO_EVENTS, ONE_CLASS_ONLY, column_names, few_events
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.secure.inputs import SMALLER
from unpooled.models.linear.secure.results import Outcome
from unpooled.models.linear.secure.settings import Settings
from unpooled.schema.types import Schema
from unpooled.stats.contrasts import reference_error
from unpooled.text import counted, listed, quoted

NO_MODEL = " No model was opened."
_SWITCH_OFF = "--min-count 1 switches this check off, and lets such rows out."
# Other levels have no such limits.
_ONLY_IN_SECRET = ("size", "too fine", "penalty", "precision", "huge counts", "scale")

_UNMATCHED = (
    " Or the shared rows differ by under a millionth of the spread in that party's whole table; it "
    "should look for an extreme cell with `unpooled check`."
)


def refusal_error(
    outcome: Outcome, study: LinearStudy, schema: Schema, settings: Settings
) -> InputError:
    places = [k for k in outcome.columns if k < settings.width]
    names = [*column_names(schema, places)]
    further = {
        "outcome": schema.label.name or "the label",
        "offset": "--offset",
        "weights": "--weights",
    }
    beyond = [further.get(name, "a part of the formula") for name in (*settings.beside, "outcome")]
    names += dict.fromkeys(
        beyond[k - settings.width] for k in outcome.columns if k >= settings.width
    )
    named, fewest = listed(names) or "the columns", counted(study.min_count, "row")
    if outcome.cause == "reference":
        return reference_error(schema, np.isin(range(schema.width), places), study.min_count)
    penalise = study.how_to_penalise if 0 in (study.alpha, *study.alphas) else "a larger --alpha"
    said = {
        "size": f"{settings.too_large(outcome.rows)} {SMALLER}",
        "few rows": f"No column is filled in {fewest} or more, and secure computation opens "
        f"nothing that rests on fewer. {'Widen --where' if study.where else 'Add rows'}, or lower "
        "--min-count.",
        "few outside": _few_outside(study, settings),
        "singled out": f"One row stands out in {' or '.join(map(quoted, names))}, as an extreme "
        "value or as the only event that the other parties hold, so the model would give that row "
        "away. Each party can find such rows with `unpooled check`. Correct the value or leave its "
        f"row out, take the logarithm of a skewed outcome, or add parties. {_SWITCH_OFF}",
        "lone class": "Apart from one party's rows, a class is held by a single row, which that "
        "class's weights would give away. Merge it with another class, or leave it out with "
        f"--where. {_SWITCH_OFF}",
        "few updates": "An online learner's weights are a sum of the rows that made an update. "
        f"Apart from one party's own, those were under {fewest}, or a few of them outweighed the "
        "rest, so that party could work them out. That happens if a class is very easy to tell "
        "apart, or the other parties hold few rows. Add parties or rows, or "
        f"{study.how_to_read_all_rows}. {_SWITCH_OFF}",
        "scale": "At this scale of the data, an online learner's scores would leave the fixed "
        "point of secure computation. Leave out --no-standardize, give the columns in units that "
        f"make them nearer to 1, or {study.how_to_read_all_rows}.",
        "few supports": "Apart from one party's rows, the model rests on so few support vectors "
        f"that its weights would give those rows away. {_more_supports(study)}. {_SWITCH_OFF}",
        "thin strata": f"Where parties share a stratum, most rows meet under {fewest} of the "
        "others in it, so the estimates would tell those people's times. Add party to --strata, "
        f"or merge strata. {_SWITCH_OFF}",
        "one subgroup": "Under two of its levels have rows enough in each group that is compared, "
        "and a finite estimate. Merge some levels.",
        "one class": ONE_CLASS_ONLY,
        "too fine": f"The values of {named} differ by too little for the fixed point of secure "
        "computation: by under 1e-11, or by under 3e-11 of their size. Give them in smaller units, "
        "subtract a round number, or leave the column out with --drop."
        + _UNMATCHED
        * study.vertical,
        "penalty": "At this scale of the data, the penalty would overflow the fixed point of "
        "secure computation. " + _lighter(study),
        "fold": f"--cv {study.cv} leaves a fold with under {fewest}. Use fewer folds.",
        "collinearity": f"There is collinearity among {named}: one is constant or follows from the "
        f"others, so their effects cannot be told apart. Leave one out {study.how_to_drop}, or "
        "centre a column before taking its powers.",
        "separation": f"Either {study.separation.lower()} by {named}, so that there is no finite "
        "estimate, or extreme values there, or among the counts or weights, put it beyond the "
        "precision of secure computation. Correct such values or leave them out with --where, "
        "take the logarithm of a skewed number, merge any level in which the outcome never "
        f"varies, drop the column, or use {penalise}.",
        "exact fit": "The columns give the label exactly, or too nearly so for secure computation "
        "to measure the errors. Drop any column that follows from the label, or "
        f"{study.how_to_drop_intervals}.",
        "no events": NO_EVENTS,
        "few events": few_events(study),
        "tiny weights": "The weights are too small for the fixed point of secure computation. "
        "Multiply them all by one number, so that they are near 1.",
        "huge weights": "The counts or weights add up to over 4e9, so the model's own errors would "
        "be finer than secure computation can measure. Pass --errors robust.",
        "huge counts": "The counts, times any weights, add up to over 4e9, so the errors could be "
        "finer than secure computation can measure.",
        "unfinished": "Training stopped short of the optimum, where intervals are not valid. "
        "Raise --max-rounds.",
        "precision": "The result failed its check: this table is beyond the precision of secure "
        "computation. Look for outliers, leave out --no-standardize, or use a larger --alpha.",
    }
    assert outcome.cause is not None
    kind = BeyondEngine if outcome.cause in _ONLY_IN_SECRET else InputError
    return kind(f"{said[outcome.cause]}{NO_MODEL}")


def _few_outside(study: LinearStudy, settings: Settings) -> str:
    least = settings.check.least_outside if settings.check else 0
    rows = "The table has" if study.vertical else "Apart from one party's own rows, there are"
    why, cure = "twice --min-count", "Add parties or rows"
    if least > 2 * study.min_count:
        why, cure = "twice the model's terms", f"{cure}, or use fewer terms or levels"
    return (
        f"{rows} under {least:,} rows, which is {why}, so the estimates could be solved for those "
        f"rows. {cure}. {_SWITCH_OFF}"
    )


def _more_supports(study: LinearStudy) -> str:
    if not study.supervised:
        return "Use a larger --nu"
    return "Use a larger --alpha" + (", or a smaller --epsilon" if study.regresses else "")


def _lighter(study: LinearStudy) -> str:
    if not study.supervised:
        return "Leave out --no-standardize, or give the columns in larger units."
    return (
        f"Lower --alpha{', or give the label in larger units' if 'epsilon' in study.takes else ''}."
    )
