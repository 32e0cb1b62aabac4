"""A linear model on split columns, once `protocols.split_columns` has joined them.

Who sends what: the engine trains. Each party then works out its part of the scores, which goes to
`protocols.split_validation` for the held-out rows, and to `protocols.score_bands` for the rest.

Who learns what: the model and its metrics. The label's holder also learns the bands of the ids that
have no label. No residual or partial score is ever shown in training: clear residuals give away
every label, and clear partial scores a party's columns.

Assumes: as for `protocols.secure`.
"""

from typing import cast

import msgspec
import numpy as np

from unpooled.arrays import Floats
from unpooled.evidence import Validation
from unpooled.models.family import FittedModel, JointScores
from unpooled.models.linear.base import LinearModel
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.predictor import LinearPredictor
from unpooled.models.linear.secure.fit import concluded
from unpooled.models.linear.secure.inputs import PartyRows
from unpooled.models.linear.secure.protocol import train_in_secret
from unpooled.models.linear.unscaled import UnscaledRows
from unpooled.protocols.party import Party
from unpooled.protocols.score_bands import find_bands, place_in_bands, sampled_rows
from unpooled.protocols.secure import securely_for
from unpooled.protocols.split_columns import Joined, join_columns
from unpooled.protocols.split_scores import ScoreSum, partial_scores
from unpooled.protocols.split_validation import validate_split_columns
from unpooled.schema.encode import Warn, encode
from unpooled.schema.keyed import KeyedTable
from unpooled.schema.targets import labels_of
from unpooled.schema.types import Schema
from unpooled.stats.links import LinkFunction
from unpooled.tables.table import Matrix, Table
from unpooled.text import counted, listed


async def fit_split_columns(
    party: Party[LinearStudy], keyed: KeyedTable, family: LinearModel
) -> FittedModel:
    joined = await join_columns(party, keyed)
    rows = UnscaledRows.of(joined.training, cast(LinearStudy, keyed.study), party.listener.warn)
    labels = rows.labels if party.name == joined.holder else None
    part = PartyRows(rows.table.source, rows.features, labels, joined.span)
    fit = await train_in_secret(party, family, joined.schema, joined.training.form, part)
    if party.study.holdout:
        validation = await _validated(party, joined, fit.predictor, family.link)
        fit = fit._replace(evidence=msgspec.structs.replace(fit.evidence, validation=validation))
    result = concluded(party, family, fit, float(rows.labels.std()))
    if not joined.ids_to_score:
        if party.study.joint_scoring:
            party.listener.warn("Every shared id has a label, so none was left to score.")
        return result
    scoring = _exact_scores if party.study.gives_exact_scores else _banded_scores
    return result._replace(scores=await scoring(party, joined, fit.predictor))


async def _validated(
    party: Party[LinearStudy], joined: Joined, predictor: LinearPredictor, link: LinkFunction
) -> Validation | None:
    held, label, warn = joined.held_out, predictor.schema.label, party.listener.warn
    if not held.n_rows:
        warn("No shared id was held out, so there are no metrics. Raise --holdout.")
        return None
    part, truth = _part_of_scores(party, joined, held.table, predictor, warn), None
    if party.name == joined.holder:
        truth = labels_of(held, label, party.study, warn) - label.centre
    return await validate_split_columns(party, part, truth, len(label.classes), link)


async def _exact_scores(
    party: Party[LinearStudy], joined: Joined, predictor: LinearPredictor
) -> JointScores | None:
    part = _part_of_scores(party, joined, joined.to_score.table, predictor, party.listener.warn)
    inputs, about = partial_scores(part), "secret shares of its part of the scores"
    total = await securely_for(party, joined.holder, ScoreSum(), inputs, np.ndarray, about)
    if total is None:
        return None
    return JointScores(joined.ids_to_score, (total + predictor.schema.label.centre).tolist())


async def _banded_scores(
    party: Party[LinearStudy], joined: Joined, predictor: LinearPredictor
) -> JointScores | None:
    study, label, warn = party.study, predictor.schema.label, party.listener.warn
    trained = _part_of_scores(party, joined, joined.training.local.table, predictor, lambda _: None)
    sample = sampled_rows(len(trained), study.band_count, study.min_count)
    bands = await find_bands(party, joined.holder, trained[sample])
    part = _part_of_scores(party, joined, joined.to_score.table, predictor, warn)
    places = await place_in_bands(party, joined.holder, part, bands)
    if bands is None or places is None:
        return None
    # With several classes, the predicted one gets its lead as its score, and the others 0.
    outputs, (classes, medians) = part.shape[1], np.array(bands.medians).T
    medians = np.abs(medians) if outputs > 1 else medians
    typical = np.eye(outputs)[classes.astype(np.intp)] * medians[:, np.newaxis] + label.centre
    predicted = classes if outputs > 1 else medians > 0
    if unused := [name for code, name in enumerate(label.classes) if code not in predicted]:
        warn(
            f"No band predicts {listed(unused)}, since the model predicts it for fewer than "
            f"{counted(study.min_count, 'training row')} of the {len(sample):,} that set the "
            "bands. Such a row gets a neighbouring band. Try --class-weight balanced."
        )
    return JointScores(joined.ids_to_score, typical[places].tolist(), (places + 1).tolist())


def _part_of_scores(
    party: Party[LinearStudy],
    joined: Joined,
    table: Table | Matrix,
    predictor: LinearPredictor,
    warn: Warn,
) -> Floats:
    """Return what this party's columns add to each score. The label's holder adds the intercept."""
    local, intercepts = joined.training.schema, predictor.weights[:, -1]
    scores = np.tile(intercepts * (party.name == joined.holder), (table.n_rows, 1))
    held = {getattr(feature, "name", None) for feature in local.features}
    for feature, span in predictor.schema.spans():
        if getattr(feature, "name", None) in held:
            alone = Schema(features=(feature,), label=local.label)
            scores += encode(table, alone, warn) @ predictor.weights[:, span].T
    return scores
