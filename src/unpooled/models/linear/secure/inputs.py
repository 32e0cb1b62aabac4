"""What a party hands in for training, and how the engine puts the parties' parts together."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, Protocol, TypeVar, cast

import numpy as np

from unpooled.arrays import Features, Floats, Indices
from unpooled.arrays.rows import LOCAL, Executor, Rows
from unpooled.arrays.storage import MEMORY, storage_of
from unpooled.errors import BeyondEngine
from unpooled.models.linear.extras import Extras
from unpooled.models.linear.secure import condensed
from unpooled.models.linear.secure.matched import column_inputs
from unpooled.models.linear.secure.own_start import own_start
from unpooled.models.linear.secure.settings import Settings
from unpooled.mpc.job import Inputs, Program
from unpooled.mpc.secret import Secret, concatenate
from unpooled.mpc.shares import Input, RowInput
from unpooled.privacy.disclosure.leverage import candidates_of
from unpooled.protocols.decisions.joint import whole
from unpooled.protocols.secure import Matched
from unpooled.schema.folds import folds_of
from unpooled.stats.base import Likelihood
from unpooled.stats.own_columns import OwnScale, check_range, column_figures
from unpooled.stats.secure_moments import flags

T = TypeVar("T")

SMALLER = "Use fewer rows or columns."
FEW_CANDIDATES = 4  # of a party's rows that stand out; if none has more, only these are judged
_ROW_PARTS = ("rows", "present")


class SplitPart(NamedTuple):
    """Where one party's columns lie in a joined table. Parties go by their place in the plan."""

    party: int
    holder: int  # of the label
    owners: list[int]  # of each encoded column, and then of each of the check's sharp parts
    size: int  # the number of joined rows
    matched: Matched | None


class Reweighting(Protocol):
    """Runs a program with weights that the engine works out for its rows."""

    async def securely(
        self,
        program: Program,
        inputs: Mapping[str, Input],
        kind: type[T],
        about: str,
        order: Indices,
        repeats: Indices | None = None,
    ) -> T: ...


class PartyRows(NamedTuple):
    """What one party holds of the unscaled table."""

    source: str
    features: Features
    labels: Floats | None
    split: SplitPart | None = None
    extras: Extras = MappingProxyType({})
    cells: Floats | None = None  # marks the rows in each of the check's reference cells
    executor: Executor = LOCAL
    repeats: Indices | None = None  # the rows that the solver takes, if it takes some twice
    reweighting: Reweighting | None = None  # then the extra "place" has where each row stood

    def taken(self, rows: Indices) -> "PartyRows":
        labels = None if self.labels is None else self.labels[rows]
        extras = {name: values[rows] for name, values in self.extras.items()}
        return self._replace(features=self.features[rows], labels=labels, extras=extras)

    def column(self, name: str) -> Floats:
        """Return the outcome, or another column that goes beside the features."""
        return cast(Floats, self.labels if name == "outcome" else self.extras[name])


def training_inputs(settings: Settings, local: PartyRows, names: Sequence[str]) -> dict[str, Input]:
    """Check a party's rows and turn them into the engine's inputs. `names` covers all columns."""
    size = local.split.size if local.split else local.features.shape[0]
    if reason := settings.too_large(size):
        raise BeyondEngine(f"{reason} {SMALLER}")
    further = settings.beside + ["outcome"] * settings.regresses
    titles = [*names[: settings.width], *(names[-1] if k == "outcome" else k for k in further)]
    inputs: dict[str, Input] = {"size": Input(np.empty((size, 0)))}
    if local.labels is not None and settings.classes:
        is_class = local.labels[:, np.newaxis] == np.arange(settings.classes)
        inputs["classes"] = RowInput(1.0 * is_class, 0)
    own_inputs = _own_columns if local.split else _own_rows
    return inputs | own_inputs(settings, local, further, titles)


def _own_columns(
    settings: Settings, local: PartyRows, further: list[str], titles: list[str]
) -> dict[str, Input]:
    assert local.split is not None
    places = np.flatnonzero(np.equal(settings.owners, local.split.party))
    beside = [local.column(further[k - settings.width]) for k in places[places >= settings.width]]
    values = np.column_stack([local.features, *beside])
    check_range(values, [titles[k] for k in places], local.source)
    inputs = column_inputs(values, [settings.columns[k] for k in places])
    return inputs | ({} if local.cells is None else {"cells": RowInput(local.cells, 0)})


def _own_rows(
    settings: Settings, local: PartyRows, further: list[str], titles: list[str]
) -> dict[str, Input]:
    features, size, width = local.features, local.features.shape[0], settings.width
    table = features if isinstance(features, np.ndarray) else features.toarray()
    targets = storage_of(table).array((len(further) + 1, size))
    for target, name in zip(targets, further, strict=False):
        target[:] = local.column(name)
    folds = max(settings.folds * settings.condenses, 1)
    targets[-1] = folds_of(size, folds, settings.seed) if folds > 1 else 0

    scales, figures = [], []
    for values, side in ((table, slice(width)), (targets[:-1].T, slice(width, None))):
        if values.shape[1]:
            check_range(values, titles[side], local.source)
            scales.append(OwnScale.of(values))
            figures.append(column_figures(values, scales[-1], settings.columns[side]))
    inputs = {
        name: Input(np.hstack([side[name].values for side in figures]), bits)
        for name, (_, bits) in figures[0].items()
    }
    if settings.check:
        inputs["few"] = whole(inputs["counts"].values[:3] < settings.min_count)
    if local.cells is not None:
        inputs["cells"] = Input(local.cells.sum(axis=0), 0)
    scale = OwnScale(*map(np.concatenate, zip(*scales, strict=True)))
    cells = condensed.Cells(scale, flags(settings.columns, "gaps"))
    weights = local.extras["weights"][np.newaxis] if "weights" in local.extras else None
    rows = Rows(table, targets, weights, executor=local.executor)
    inputs |= _row_inputs(settings, rows, cells, folds, local.labels)
    for name in _ROW_PARTS if local.repeats is not None else ():
        inputs[f"repeated {name}"] = Input(inputs[name].values[local.repeats], inputs[name].bits)
    return inputs


def _row_inputs(
    settings: Settings, rows: Rows, cells: condensed.Cells, folds: int, labels: Floats | None
) -> dict[str, Input]:
    """Return a party's rows or their triangles, and those rows that may be singled out."""
    judged = settings.check.judged if settings.check else []
    triangles = condensed.triangles(rows, cells, folds) if settings.condenses or judged else []
    table = np.vstack(triangles) if settings.condenses else cells.table(rows)
    end = 1 + len(cells.gaps)
    filled = table[:, end:]
    found = {
        "rows": Input(table[:, 1:end]),
        "present": Input(filled) if settings.condenses else whole(filled),
    }
    if settings.starts_at_own_fits and labels is not None:
        loss, alpha = cast(Likelihood, settings.smooth_loss), settings.penalties[0].ridge
        found |= own_start(loss, table[:, : 1 + settings.width], labels, alpha)
    if judged:
        is_judged = np.isin(range(end - 1), [*judged, *range(settings.width, end)])
        used = np.concatenate([[True], is_judged, is_judged[cells.gaps]])
        leverages = condensed.leverages(rows, cells, condensed.joined(*triangles), used)
        places, count = candidates_of(leverages, int(used.sum()))
        rising = np.sort(places)
        table = cells(rows.take(rising, MEMORY))[rising.searchsorted(places)]
        found |= {
            "candidate rows": Input(table[:, 1:end]),
            "candidate present": whole(table[:, end:]),
            "outstanding": whole([count > 0, count > FEW_CANDIDATES]),
        }
    return found


def sizes_of(settings: Settings, inputs: Inputs) -> list[int]:
    """Return each party's number of rows, or with split columns the one number."""
    return [len(party["size"]) for party in inputs[: 1 if settings.by_columns else None]]


def row_counts(settings: Settings, size: int) -> Indices:
    """Return how many of a party's rows each row that it hands in stands for."""
    return _triangle_rows(settings, size)[0] if settings.condenses else np.ones(size, np.intp)


def row_folds(settings: Settings, size: int) -> Indices:
    """Return the fold of each row that a party hands in."""
    if settings.condenses:
        return _triangle_rows(settings, size)[1]
    return folds_of(size, settings.folds, settings.seed)


def _triangle_rows(settings: Settings, size: int) -> tuple[Indices, Indices]:
    width = 1 + len(settings.columns) + int(flags(settings.columns, "gaps").sum())
    return condensed.rows_of_triangles(size, width, max(settings.folds, 1))


def candidate_tables(inputs: Inputs, most: int | None) -> list[dict[str, Secret]]:
    """Return each party's first rows of those that may be singled out, as `Moments` takes them."""
    return [{name: party[f"candidate {name}"][:most] for name in _ROW_PARTS} for party in inputs]


def repeated_tables(inputs: Inputs) -> list[dict[str, Secret]]:
    """Return each party's `PartyRows.repeats` likewise, or no table if there are none."""
    parties = [party for party in inputs if "repeated rows" in party]
    return [{name: party[f"repeated {name}"] for name in _ROW_PARTS} for party in parties]


def pooled_inputs(inputs: Inputs, name: str) -> Secret:
    return concatenate([party[name] for party in inputs if name in party])
