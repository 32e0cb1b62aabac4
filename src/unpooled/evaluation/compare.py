"""Joint training beside its baselines, on held-out rows and over several seeds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import InputError, PrivacyError
from unpooled.evaluation.compare_split_columns import Trial, split_column_trials
from unpooled.evaluation.metrics import label_column, metrics_of, truth_of
from unpooled.evaluation.predict import inliers
from unpooled.evidence import Metrics
from unpooled.listener import Listener, Progress
from unpooled.models.family import Baselines, Contender
from unpooled.models.model import Model
from unpooled.models.registry import family_of, make_study
from unpooled.runs.log import Sent
from unpooled.runs.protocol import checked_table
from unpooled.runs.result import Result
from unpooled.runs.simulation import Simulation
from unpooled.schema.encode import Warn, clipped
from unpooled.schema.folds import held_out
from unpooled.schema.party_table import PartyTable
from unpooled.study.base import Study
from unpooled.tables.table import Matrix, Table

DEFAULT_HOLDOUT = 0.2
_SUPERVISED_METRICS = (
    *("accuracy", "auc", "balanced_accuracy", "log_loss", "brier", "average_precision"),
    *("concordance", "deviance", "rmse", "r2"),
)


@dataclass(frozen=True)
class Method:
    name: str
    means: Metrics
    spreads: Mapping[str, float]
    gap: float | None
    distance: float | None
    rounds: int | None
    bytes: int | None
    note: str


@dataclass(frozen=True)
class Comparison:
    methods: list[Method]
    metrics: list[str]  # the first is the one to judge by
    seeds: int
    holdout: float
    model: Model  # this and the rest are of the first seed's first joint run
    results: Mapping[str, Result]
    logs: Mapping[str, Sequence[Sent]]


def compare(
    tables: Mapping[str, Table | Matrix], study: Study, seeds: int, listener: Listener
) -> Comparison:
    if len(tables) < 2:
        raise InputError(
            "A comparison needs two parties or more. Give a file for each, or --split-by."
        )
    if study.cv:
        raise InputError("compare does not take --cv. Use simulate.")
    if not family_of(study).Predictor.predicts:
        raise InputError(f"--model {study.model} predicts nothing to compare. Use simulate.")
    share, trials = study.holdout or DEFAULT_HOLDOUT, []
    each = [(study.seed + number) % 2**32 for number in range(seeds)]
    divide = split_column_trials if study.vertical else _row_trials
    for trial in divide(tables, study, each, share, listener.warn):
        trials.append(trial)
        listener.progress(Progress(len(trials)))
    first = trials[0]
    methods = [_summarised(name, [own.judged[name] for own in trials]) for name in first.judged]
    order = _SUPERVISED_METRICS if study.supervised else ("auc", "flagged")
    metrics = [name for name in order if methods[0].means.get(name) is not None]
    model = next(iter(first.results.values())).model
    return Comparison(methods, metrics, seeds, share, model, first.results, first.logs)


def _row_trials(
    tables: Mapping[str, Table | Matrix], study: Study, seeds: list[int], share: float, warn: Warn
) -> Iterator[Trial]:
    own = {name: checked_table(table, study, warn, name) for name, table in tables.items()}
    party_tables, baselines = cast(dict[str, PartyTable], own), None
    for seed in seeds:
        division = _Division(party_tables, study, seed, share, baselines)
        if baselines is None:
            _warn_of_clipping(division.model, party_tables, warn)
        judged = {name: (one, division.judge(one)) for name, one in division.contenders()}
        baselines = division.baselines
        yield Trial(judged, division.results, division.logs)


class _Division:
    """One division of each party's rows into those to train on and those held out."""

    def __init__(
        self,
        tables: Mapping[str, PartyTable],
        study: Study,
        seed: int,
        share: float,
        earlier: Baselines | None,
    ) -> None:
        out = {name: held_out(own.n_rows, share, seed) for name, own in tables.items()}
        training = {name: own.keep(~out[name]) for name, own in tables.items()}
        options = study.settings() | {"seed": seed, "holdout": None, "leave_party_out": None}
        self._joint = dict(self._train_jointly(training, options))
        self.model = next(iter(self.results.values())).model
        self.baselines = family_of(self.model.study).baselines(self.model, training, earlier)
        self._held = [own.keep(out[name]).table for name, own in tables.items() if out[name].any()]
        if not self._held:
            raise InputError("There are too few rows to hold any out. Raise --holdout.")
        self._truth = None
        if study.supervised or study.label is not None:
            self._truth = np.concatenate([_truth(self.model, table) for table in self._held])

    def _train_jointly(
        self, training: Mapping[str, PartyTable], options: dict[str, Any]
    ) -> Iterator[tuple[str, Contender]]:
        study, refusal = make_study(options), None
        tables = {name: own.as_given for name, own in training.items()}
        self.results: Mapping[str, Result] = {}
        for name, changes in family_of(study).variants(study).items():
            simulation = Simulation(tables, make_study(options | changes))
            try:
                results = simulation.run()
            except PrivacyError as error:
                refusal = error
                yield name, Contender(None, note="refused by the guard")
                continue
            if not self.results:
                self.results, self.logs = results, simulation.logs
            model = next(iter(results.values())).model
            traffic = sum(sent.size for log in simulation.logs.values() for sent in log)
            yield name, Contender(model.predictor, model.training.rounds, traffic, _note_on(model))
        if refusal and not self.results:
            raise refusal

    def contenders(self) -> Iterator[tuple[str, Contender]]:
        yield "pooled", Contender(self.baselines.pooled)
        yield from self._joint.items()
        yield from self.baselines.others()

    def judge(self, contender: Contender) -> Metrics:
        if (predictor := contender.predictor) is None:
            return {}
        study = self.model.study
        scores = np.vstack([predictor.scores(own, study, lambda text: None) for own in self._held])
        found: Metrics = (
            {"flagged": float(np.mean(inliers(scores) < 0))}
            if self._truth is None
            else metrics_of(self.model, scores, self._truth)
        )
        return found | self.baselines.distance(predictor)


def _warn_of_clipping(model: Model, tables: Mapping[str, PartyTable], warn: Warn) -> None:
    for own in tables.values():
        if own.label is not None and model.schema.label.bounds and model.study.regresses:
            clipped(own.label.numbers(), model.schema.label.bounds, own.label, warn)


def _note_on(model: Model) -> str:
    """The baselines have no guard, so what it costs shows in a joint model's gap."""
    notes = []
    if model.unfinished:
        notes.append("unfinished")
        notes += ["ended by the guard"] if model.training.stopped == "guard" else []
    if withheld := model.withholding():
        notes.append(f"{withheld} withheld")
    return "; ".join(notes)


def _truth(model: Model, table: Table | Matrix) -> Floats:
    """A number is clipped to its declared or learnt bounds, as joint training saw it."""
    column, bounds = label_column(model, table, None, lambda text: None), model.schema.label.bounds
    truth = truth_of(model, table, column, lambda text: None)
    return (
        truth.clip(*bounds)
        if bounds and model.study.regresses and not model.schema.label.expression
        else truth
    )


def _summarised(name: str, seeds: Sequence[tuple[Contender, Metrics]]) -> Method:
    done = [(entry, metrics) for entry, metrics in seeds if entry.predictor is not None]
    means: Metrics = {}
    spreads = {}
    for metric in done[0][1] if done else ():
        values = [value for _, metrics in done if (value := metrics.get(metric)) is not None]
        means[metric] = float(np.mean(values)) if values else None
        spreads[metric] = float(np.std(values, ddof=1)) if len(values) > 1 else 0.0

    def typical(values: list[int | None]) -> int | None:
        return None if not values or None in values else round(np.mean(np.array(values)))

    rounds, traffic = typical([e.rounds for e, _ in done]), typical([e.bytes for e, _ in done])
    note = max((entry.note for entry, _ in seeds), key=len)
    gap, distance = means.pop("gap", None), means.pop("distance", None)
    return Method(name, means, spreads, gap, distance, rounds, traffic, note)
