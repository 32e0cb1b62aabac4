"""A linear model on split columns, once `protocols.split_columns` has joined them.

Who sends what: the engine trains, and adds up the partial scores for the label's holder.

Who learns what: the model. The label's holder also learns the joint scores. No residual or partial
score is ever shown in training: clear residuals give away every label, and clear partial scores a
party's columns.

Assumes: as for `protocols.secure`.
"""

from typing import cast

import numpy as np

from unpooled.arrays import Floats
from unpooled.evidence import Local
from unpooled.models.family import FittedModel, JointScores
from unpooled.models.linear.base import LinearModel
from unpooled.models.linear.options import LinearStudy
from unpooled.models.linear.predictor import LinearPredictor
from unpooled.models.linear.secure.fit import concluded
from unpooled.models.linear.secure.inputs import PartyRows
from unpooled.models.linear.secure.protocol import train_in_secret
from unpooled.models.linear.unscaled import UnscaledRows
from unpooled.mpc.matching import ScoreSum, partial_scores
from unpooled.protocols.party import Party
from unpooled.protocols.secure import securely_for
from unpooled.protocols.split_columns import join_columns
from unpooled.schema.encode import encode
from unpooled.schema.keyed import KeyedTable
from unpooled.schema.party_table import PartyTable
from unpooled.schema.targets import labels_of
from unpooled.schema.types import Label, Schema
from unpooled.stats.links import LinkFunction
from unpooled.stats.scoring import exact_metrics
from unpooled.stats.tallies import Scored


async def fit_split_columns(
    party: Party[LinearStudy], keyed: KeyedTable, family: LinearModel
) -> FittedModel:
    joined = await join_columns(party, keyed)
    rows = UnscaledRows.of(joined.training, cast(LinearStudy, keyed.study), party.listener.warn)
    labels = rows.labels if party.name == joined.holder else None
    part = PartyRows(rows.table.source, rows.features, labels, joined.span)
    fit = await train_in_secret(party, family, joined.schema, joined.training.form, part)
    result = concluded(party, family, fit, float(rows.labels.std()))
    if not joined.ids_to_score:
        if party.study.joint_scoring:
            party.listener.warn("Every shared id has a label, so none was left to score.")
        return result

    label, rest = fit.predictor.schema.label, joined.to_score
    partial = partial_scores(_local_scores(party, rest, joined.training.schema, fit.predictor))
    about = "secret shares of the partial scores, for the label's holder"
    total = await securely_for(party, joined.holder, ScoreSum(), partial, np.ndarray, about)
    if total is None:
        return result
    total += fit.predictor.weights[:, -1]
    scores = JointScores(joined.ids_to_score, (total + label.centre).tolist())
    return result._replace(scores=scores, local=_validated(party, rest, label, total, family.link))


def _local_scores(
    party: Party[LinearStudy], rest: PartyTable, local: Schema, predictor: LinearPredictor
) -> Floats:
    """Return the part of each score that comes from this party's columns."""
    scores = np.zeros((rest.n_rows, len(predictor.weights)))
    held = {getattr(feature, "name", None) for feature in local.features}
    for feature, span in predictor.schema.spans():
        if getattr(feature, "name", None) in held:
            alone = Schema(features=(feature,), label=local.label)
            scores += encode(rest.table, alone, party.listener.warn) @ predictor.weights[:, span].T
    return scores


def _validated(
    party: Party[LinearStudy], rest: PartyTable, label: Label, scores: Floats, link: LinkFunction
) -> Local | None:
    """Measure the model on the held-out rows, which the label's holder can do by itself."""
    if rest.label is None or not (labelled := ~rest.label.missing()).any():
        return None
    truth = labels_of(rest.keep(labelled), label, party.study, party.listener.warn) - label.centre
    found = exact_metrics(Scored(scores[labelled].T, truth), len(label.classes), link)
    return Local(len(truth), True, found, {}, None)
