"""How a model travels: it is trained without each party in turn, and measured on that party.

Who sends what: each party says whether it has rows enough to be left out. Then follows one whole
training for each that has, in which that party brings no row. It tells all its metrics. Under the
disclosure check, `protocols.isolation` settles who is left out, and the metrics pass the exit.

Who learns what: every party gets each of those models. One differs from the joint model only by
the party that it lacks, so a small party is never left out.

Assumes: as for the family's own protocols.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from unpooled.errors import InputError
from unpooled.evidence import Validation
from unpooled.listener import Listener
from unpooled.models.predictor import Predictor
from unpooled.models.registry import family_of, make_study
from unpooled.mpc.job import Program
from unpooled.mpc.opened import Opening, Rule
from unpooled.mpc.shares import Input
from unpooled.privacy.releases import OwnMetrics
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.isolation import level_counts, safe_to_leave_out
from unpooled.protocols.party import Party
from unpooled.protocols.secure import securely
from unpooled.protocols.secure_concordance import Concordance, concordance_inputs
from unpooled.protocols.secure_validation import metrics_inputs, metrics_program
from unpooled.stats.tallies import Scored
from unpooled.study.base import Study
from unpooled.text import counted, listed

FEWEST = 4  # times `min_count`, of the rows of a party that is left out
_NOT_NEEDED = ("leave_party_out", "errors", "cluster")

PARTY_METRICS = Opening(
    "party metrics",
    "With `--leave-party-out`, for each party that is left out: all that training opens, for the "
    "model without it; its number of rows; and that model's metrics on them, rounded.",
    Rule(
        "Each model is judged as the joint one is, and its metrics as those of held-out rows that "
        "are all outside."
    ),
)


def study_for_refit(study: Study) -> Study:
    """Return the study that is trained without one party, which needs no standard errors."""
    options = {name: value for name, value in study.settings().items() if name not in _NOT_NEEDED}
    return make_study(options | ({"intervals": False} if study.intervals else {}))


async def leave_each_out(party: Party[Any], table: AgreedTable) -> dict[str, Validation]:
    """Return, for each party that can be left out, the metrics of the model made without it."""
    found, checked = {}, party.study.checks_disclosure
    for name in await _chosen(party, table):
        rest = table.local.keep(np.full(table.local.n_rows, name != party.name))
        if (predictor := await _refit(party, table._replace(local=rest))) is not None:
            measure = _measured_in_secret if checked else _measured_by
            found[name] = await measure(name, party, table, predictor)
    if skipped := [name for name in party.names if name not in found]:
        fewest = party.study.min_count
        by_subtraction = (
            f" The models must not differ by under {2 * fewest} rows either, nor a regression's by "
            f"under {fewest} of a level. Run it without the smallest parties, or merge rare levels."
        )
        party.listener.warn(
            f"--leave-party-out has no figures for {listed(skipped, quote=False)}: a party that is "
            f"left out needs {counted(FEWEST * fewest, 'row')}, and so does one of the others, "
            f"whose rows must give a finished model.{by_subtraction if checked else ''}"
        )
    return found


async def _chosen(party: Party[Any], table: AgreedTable) -> list[str]:
    """Return the parties to be left out. All parties agree on them."""
    study, rows = party.study, table.local.n_rows
    fewest, scope = FEWEST * study.min_count, party.next_round()
    is_large = scope.release("large", bool, lambda: OwnMetrics(rows >= fewest))
    large = await scope.exchange("large", bool, bool(is_large), f"whether it has {fewest} rows")
    names = [name for name, enough in zip(party.names, large, strict=True) if enough]
    if len(names) < 2:
        return []
    if not study.checks_disclosure:
        return names
    # An unpenalised fit is an exact equation in the outcomes of each level.
    is_exact = study.intervals or study.settings().get("alpha") == 0
    levels = level_counts(table) if is_exact else np.zeros(0)
    return await safe_to_leave_out(party, names, rows, levels)


async def _refit(party: Party[Any], table: AgreedTable) -> Predictor | None:
    """Train again, and return None if that gives no finished model. All parties agree on that."""
    before = party.study, party.listener, party.history, party.looks_locally
    party.study = study_for_refit(party.study)
    party.listener, party.history, party.looks_locally = Listener(), [], False
    party.opening, family, predictor = party.next_round(), family_of(party.study), None
    with suppress(InputError):
        fitted = await family.fit(party, table)
        predictor = None if family.unfinished(party.study, fitted.training) else fitted.predictor
    party.study, party.listener, party.history, party.looks_locally = before
    return predictor


async def _measured_by(
    name: str, party: Party[Any], table: AgreedTable, predictor: Predictor
) -> Validation:
    scope, study, family = party.next_round(), party.study, family_of(party.study)
    if name != party.name:
        return await scope.receive(name, "travelled", Validation)

    def measure() -> OwnMetrics[Validation]:
        scores = predictor.scores(table.local.table, study, lambda text: None)
        truth = family.truth(table.local, predictor.schema, study)
        metrics = family.measure(scores, truth, predictor.schema)
        outcomes = truth[:, 1] if study.duration else truth if study.classifies else np.zeros(0)
        counts = np.unique(outcomes, return_counts=True)[1]
        scarce = counts.min(initial=study.min_count) < study.min_count
        shown = {
            key: None if value is None or (scarce and key != "accuracy") else float(f"{value:.3g}")
            for key, value in metrics.items()
        }
        return OwnMetrics(Validation(len(truth), shown))

    measured = scope.release("travelled", Validation, measure)
    assert measured is not None
    about = "its metrics of the model that was made without it"
    scope.send(party.others, "travelled", measured, about)
    return measured


async def _measured_in_secret(
    name: str, party: Party[Any], table: AgreedTable, predictor: Predictor
) -> Validation:
    """Pass one party's metrics through the disclosure check. The others hand in nothing."""
    study, family, inputs = party.study, family_of(party.study), dict[str, Input]()
    classes = len(predictor.schema.label.classes)
    program: Program = Concordance(min_count=study.min_count)
    if not study.duration:
        program = metrics_program(study.min_count, classes, family.link, plots=False)
    if name == party.name:
        scores = predictor.scores(table.local.table, study, lambda text: None)
        truth = family.truth(table.local, predictor.schema, study)
        if study.duration:
            inputs = concordance_inputs(scores[:, 0], *np.ascontiguousarray(truth.T))
        else:
            centre = predictor.schema.label.centre
            scores = scores if classes else family.link.inverse(scores) - centre
            inputs = metrics_inputs(Scored(scores.T, truth - centre), classes, family.link)
    about = f"secret shares of how the model made without {name} does on that party's rows"
    return await securely(party, program, inputs, Validation, about)
