"""One party's part in fitting trees: count, bin, learn, validate, and look locally.

Who sends what, who learns what, and what is assumed: see each protocol that this calls.
"""

from typing import NamedTuple

import msgspec

from unpooled.errors import InputError
from unpooled.evidence import Evidence, Local, Metrics, Search, Training
from unpooled.models.family import FittedModel
from unpooled.models.trees.binning import Bins, find_bins
from unpooled.models.trees.boosting.learner import Boosted, boost_own_rows
from unpooled.models.trees.c45.learner import learn_tree
from unpooled.models.trees.c45.own_rows import OwnRowsGrower
from unpooled.models.trees.examples import Examples, for_trees, take_census
from unpooled.models.trees.forecast import PAIR_BYTES_A_COLUMN, forecast, pair_traffic
from unpooled.models.trees.options import TreeStudy
from unpooled.models.trees.predictor import TreePredictor
from unpooled.protocols.agreement import AgreedTable
from unpooled.protocols.decisions.joint import in_secret
from unpooled.protocols.link import run_alone
from unpooled.protocols.party import Party, party_alone
from unpooled.protocols.secure_validation import validate_in_secret
from unpooled.protocols.traffic import allow
from unpooled.protocols.validation import validate
from unpooled.schema.types import Schema
from unpooled.stats.binning import Binning
from unpooled.stats.links import IDENTITY, LOGIT
from unpooled.stats.scoring import exact_metrics
from unpooled.stats.tallies import Scored

_SPREAD_OF_LOG_ODDS = 2.0


class Trained(NamedTuple):
    predictor: TreePredictor
    training: Training
    binning: Binning  # of its scores
    bins: Bins  # of the columns
    search: Search | None = None


async def fit_trees(party: Party[TreeStudy], table: AgreedTable) -> tuple[FittedModel, Bins]:
    study, schema, warn = party.study, for_trees(table.schema), party.listener.warn
    examples, held_out = Examples.of(table.local, schema, study, warn), None
    if table.held_out is not None:
        held_out = Examples.of(table.held_out, schema, study, lambda text: None)
    trained, validation = await train(party, schema, examples, held_out), None
    if held_out is not None:
        scored = _scored(trained, held_out)
        if in_secret(party):
            classes, link = trained.binning.classes, trained.binning.link
            validation = await validate_in_secret(party, scored, classes, link)
        else:
            validation = await validate(party, trained.binning, scored, scored.scores[:, :0])
    local = _look_locally(study, trained, examples, held_out) if party.looks_locally else None
    advice, evidence = advice_on(study, trained.predictor), Evidence(validation, trained.search)
    return FittedModel(trained.predictor, trained.training, evidence, advice, local), trained.bins


async def train(
    party: Party[TreeStudy], schema: Schema, examples: Examples, held_out: Examples | None
) -> Trained:
    census, classes = await take_census(party, examples), len(schema.label.classes)
    speaks = in_secret(party) and (party.leads or not party.shares_a_terminal)
    if speaks:
        party.listener.note("Finding the thresholds, which takes about 30 secure computations.")
    allow(party, len(schema.features) * PAIR_BYTES_A_COLUMN)
    bins = await find_bins(party, schema, examples)
    sizes = census.rows, bins.width, classes
    allow(party, pair_traffic(party.study, *sizes))
    if speaks:
        party.listener.note(forecast(party.study, *sizes, party.computes_as_pair))
    if not party.study.fits("trees"):
        tree = await learn_tree(
            party, OwnRowsGrower(party, bins, classes, examples), bins, census.rows
        )
        training = Training(rows=census.rows, rounds=max(len(party.history), 1))
        binning = Binning(0.0, _SPREAD_OF_LOG_ODDS, classes, 0.0, 1.0, LOGIT)
        return Trained(TreePredictor(schema=schema, trees=(tree,)), training, binning, bins)
    boosted = await boost_own_rows(party, examples, held_out, schema, bins, census)
    return Trained(
        TreePredictor(schema=schema, trees=tuple(boosted.trees), start=tuple(boosted.start)),
        training_of(party.study, boosted, census.rows),
        Binning(boosted.start[0], _SPREAD_OF_LOG_ODDS, classes, 0.0, 1.0, LOGIT)
        if classes
        else Binning(0.0, boosted.unit, 0, boosted.start[0], boosted.unit, IDENTITY),
        bins,
        boosted.search,
    )


def training_of(study: TreeStudy, grown: Boosted, rows: int) -> Training:
    ran_out = len(grown.trees) == study.trees * len(grown.start)
    return Training(
        rows=rows, rounds=grown.rounds, stopped="max_rounds" if ran_out else "converged"
    )


def train_alone(study: TreeStudy, schema: Schema, examples: Examples) -> Trained | None:
    """Train on these rows alone, or return None if they are too few. Boosting never stops early."""
    party = party_alone(msgspec.structs.replace(study, patience=None))
    try:
        return run_alone(train(party, schema, examples, None))
    except InputError:
        return None


def metrics_alone(
    study: TreeStudy, schema: Schema, examples: Examples, held_out: Examples
) -> Metrics | None:
    """Train on some rows alone, and measure on others."""
    if (trained := train_alone(study, schema, examples)) is None:
        return None
    return exact_metrics(_scored(trained, held_out), trained.binning.classes, trained.binning.link)


def _scored(trained: Trained, examples: Examples) -> Scored:
    centre = trained.binning.label_centre
    scores = trained.predictor.scores_of(examples.values, examples.storage).T
    for chunk in examples.storage.chunks(len(examples.labels), len(scores)):
        scores[:, chunk] -= centre
    return Scored(scores, examples.labels - centre if centre else examples.labels)


def _look_locally(
    study: TreeStudy, trained: Trained, examples: Examples, held_out: Examples | None
) -> Local | None:
    """Score the joint model beside one trained alone, on this party's held-out rows.

    With none held out, only the joint model's score bins on the training rows are given.
    """
    held_out = held_out if held_out and len(held_out.labels) else None
    if not len((held_out or examples).labels):
        return None
    scored, binning = _scored(trained, held_out or examples), trained.binning
    alone = metrics_alone(study, trained.predictor.schema, examples, held_out) if held_out else None
    joint = exact_metrics(scored, binning.classes, binning.link) if held_out else {}
    bins = binning.local_bins(scored, study.min_count)
    return Local(len(scored.truth), bool(held_out), joint, alone, bins)


def advice_on(study: TreeStudy, predictor: TreePredictor) -> tuple[str, ...]:
    """Say why a model predicts the same for every row, if it does."""
    if all(len(tree) == 1 for tree in predictor.trees):
        prunes = ", or a higher --confidence" if study.fits("confidence") else ""
        return (
            "No split was worth keeping, so the model predicts the same for every row. If the "
            f"table is small, try a lower --min-leaf{prunes}.",
        )
    if not any(any(node.value) for tree in predictor.trees for node in tree):
        return (
            "No leaf's rows clearly leant one way, so every leaf was rounded to 0 and the model "
            "predicts the same for every row. Find more rows, or use a linear model.",
        )
    return ()
