"""Joint training on split columns, beside the joined table and the label's holder alone.

All three are judged on the same shared rows. The holder also trains on its ids that are not shared.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, cast

import msgspec
import numpy as np

from unpooled.errors import InputError
from unpooled.evaluation.metrics import label_column, metrics_of, truth_of
from unpooled.evaluation.predict import scores_of
from unpooled.evidence import Metrics
from unpooled.models.family import Contender
from unpooled.models.model import Model
from unpooled.models.registry import family_of, make_study
from unpooled.runs.log import Sent
from unpooled.runs.result import Result
from unpooled.runs.simulation import Simulation
from unpooled.schema.encode import Warn
from unpooled.schema.folds import held_out
from unpooled.schema.keyed import KeyedTable, make_keyed_table
from unpooled.study.base import Study
from unpooled.tables.table import Matrix, Table

_OF_SPLIT_COLUMNS = ("vertical", "id", "reveal_matches", "bands", "compute", "engine")


class Trial(NamedTuple):
    """What one division into training and held-out rows gave."""

    judged: dict[str, tuple[Contender, Metrics]]  # by method
    results: Mapping[str, Result]  # of the first joint run
    logs: Mapping[str, Sequence[Sent]]


def split_column_trials(
    tables: Mapping[str, Table | Matrix], study: Study, seeds: list[int], share: float, warn: Warn
) -> Iterator[Trial]:
    if not study.supervised:
        raise InputError(f"With --vertical, compare needs a label, and {study.model} has none.")
    options = study.settings() | {"holdout": None, "joint_scoring": None}
    keyed = {k: make_keyed_table(table, make_study(options), warn) for k, table in tables.items()}
    holder = next((name for name, own in keyed.items() if own.study.label), next(iter(keyed)))
    shared = np.array(sorted(set.intersection(*(set(own.ids) for own in keyed.values()))))
    for seed in seeds:
        is_held, options = held_out(len(shared), share, seed), options | {"seed": seed}
        own = _with_ids(keyed[holder], np.setdiff1d(keyed[holder].ids, shared[is_held]))
        simulation = Simulation({**tables, holder: own}, make_study(options))
        results = simulation.run(looks_locally=False)
        if not is_held.any():
            raise InputError("There are too few shared rows to hold any out. Raise --holdout.")
        pooled = make_study(options | dict.fromkeys(_OF_SPLIT_COLUMNS), alone=True)
        alone = msgspec.structs.replace(keyed[holder].study, vertical=False, seed=seed)
        joint = results[holder].model
        models = {
            "pooled": _trained(_joined(keyed, shared[~is_held], study), pooled),
            "joint": joint,
            f"{holder} alone": _trained(own, family_of(study).alone(alone)),
        }
        traffic = sum(sent.size for log in simulation.logs.values() for sent in log)
        costs = {"joint": (joint.training.rounds, traffic), f"{holder} alone": (0, 0)}
        held = _joined(keyed, shared[is_held], study)
        judged = {k: _judged(model, held, *costs.get(k, ())) for k, model in models.items()}
        yield Trial(judged, results, simulation.logs)


def _with_ids(keyed: KeyedTable, ids: Sequence[str] | np.ndarray) -> Table:
    rows = {id_: row for row, id_ in enumerate(keyed.ids)}
    return cast(Table, keyed.party_table.table).take(np.array([rows[k] for k in ids], np.intp))


def _joined(keyed: Mapping[str, KeyedTable], ids: np.ndarray, study: Study) -> Table:
    first, *others = (_with_ids(own, ids) for own in keyed.values())
    return first.with_columns([c for own in others for c in own.columns]).without(study.id or "")


def _trained(table: Table, study: Study) -> Model | None:
    try:
        return Simulation({"alone": table}, study).run(looks_locally=False)["alone"].model
    except InputError:
        return None


def _judged(
    model: Model | None, held: Table, rounds: int | None = None, traffic: int | None = None
) -> tuple[Contender, Metrics]:
    if model is None:
        return Contender(None, note="no column, or too few rows, to train on"), {}
    truth = truth_of(model, held, label_column(model, held, None, _ignore), _ignore)
    metrics = metrics_of(model, scores_of(model, held, _ignore), truth)
    return Contender(model.predictor, rounds, traffic), metrics


def _ignore(warning: str) -> None:
    """Training has given the same warnings."""
