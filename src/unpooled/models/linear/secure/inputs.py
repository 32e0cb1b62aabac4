"""What a party hands in for training, and how the engine puts the parties' parts together."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import NamedTuple, cast

import numpy as np

from unpooled.arrays import Features, Floats, Indices
from unpooled.arrays.rows import LOCAL, Executor, Rows
from unpooled.arrays.storage import MEMORY, storage_of
from unpooled.errors import BeyondEngine
from unpooled.models.linear.extras import Extras
from unpooled.models.linear.secure import condensed
from unpooled.models.linear.secure.own_start import own_start
from unpooled.models.linear.secure.settings import Settings
from unpooled.mpc.job import Inputs
from unpooled.mpc.secret import Secret, concatenate
from unpooled.mpc.shares import Input
from unpooled.privacy.disclosure.leverage import candidates_of
from unpooled.protocols.decisions.joint import whole
from unpooled.schema.folds import folds_of
from unpooled.stats.base import Likelihood
from unpooled.stats.own_columns import OwnScale, check_range, column_figures
from unpooled.stats.secure_moments import COLUMN_INPUTS, flags

SMALLER = "Use fewer rows or columns."
FEW_CANDIDATES = 4  # of a party's rows that stand out; if none has more, only these are judged
_LABEL = "label "


class PartyRows(NamedTuple):
    """What one party holds of the unscaled table."""

    source: str
    features: Features
    labels: Floats | None
    span: slice | None = None  # with split columns, where this party's lie among all
    extras: Extras = MappingProxyType({})
    cells: Floats | None = None  # how many rows are in each of the check's reference cells
    executor: Executor = LOCAL

    def taken(self, rows: Indices) -> "PartyRows":
        labels = None if self.labels is None else self.labels[rows]
        extras = {name: values[rows] for name, values in self.extras.items()}
        return self._replace(features=self.features[rows], labels=labels, extras=extras)


def training_inputs(settings: Settings, local: PartyRows, names: Sequence[str]) -> dict[str, Input]:
    """Check a party's rows and turn them into the engine's inputs. `names` covers all columns."""
    features, labels, size = local.features, local.labels, local.features.shape[0]
    if reason := settings.too_large(size):
        raise BeyondEngine(f"{reason} {SMALLER}")
    span = local.span or slice(0, settings.width)
    table = features if isinstance(features, np.ndarray) else features.toarray()
    further = [] if labels is None else settings.beside + ["outcome"] * settings.regresses
    targets = storage_of(table).array((len(further) + 1, size))
    for target, name in zip(targets, further, strict=False):
        target[:] = labels if name == "outcome" else local.extras[name]
    folds = max(settings.folds * settings.condenses, 1)
    targets[-1] = folds_of(size, folds, settings.seed) if folds > 1 else 0
    sides = {"": (table, list(names[span]), settings.columns[span])}
    if further:
        titles = [names[-1] if name == "outcome" else name for name in further]
        sides[_LABEL] = (targets[:-1].T, titles, settings.columns[settings.width :])

    inputs, scales = {"size": Input(np.empty((size, 0)))}, []
    for side, (values, titles, columns) in sides.items():
        check_range(values, titles, local.source)
        scales.append(OwnScale.of(values))
        figures = column_figures(values, scales[-1], columns)
        if settings.check:
            figures["few"] = whole(figures["counts"].values[:3] < settings.min_count)
        inputs |= {side + name: figure for name, figure in figures.items()}
    if labels is not None and settings.classes:
        inputs["classes"] = whole(labels[:, np.newaxis] == np.arange(settings.classes))
    if settings.check and local.cells is not None:
        inputs["cells"] = Input(local.cells, 0)
    gaps = np.append(flags(settings.columns[span], "gaps"), np.zeros(len(further), bool))
    cells = condensed.Cells(OwnScale(*map(np.concatenate, zip(*scales, strict=True))), gaps)
    weights = local.extras["weights"][np.newaxis] if "weights" in local.extras else None
    rows = Rows(table, targets, weights, executor=local.executor)
    return inputs | _row_inputs(settings, rows, cells, folds, labels)


def _row_inputs(
    settings: Settings, rows: Rows, cells: condensed.Cells, folds: int, labels: Floats | None
) -> dict[str, Input]:
    """Return a party's rows or their triangles, and those rows that may be singled out."""
    judged = settings.check.judged if settings.check and not settings.by_columns else []
    triangles = condensed.triangles(rows, cells, folds) if settings.condenses or judged else []
    table = np.vstack(triangles) if settings.condenses else cells.table(rows)
    width, end = rows.features.shape[1], 1 + len(cells.gaps)
    filled = table[:, end:]
    width = width if settings.by_columns else end - 1  # only then do the label's columns lie apart
    found = {
        "rows": Input(table[:, 1 : 1 + width]),
        "present": Input(filled) if settings.condenses else whole(filled),
    }
    if end > 1 + width:
        found |= {_LABEL + "rows": Input(table[:, 1 + width : end])}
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
    names = ("rows", "present")
    return [{name: party[f"candidate {name}"][:most] for name in names} for party in inputs]


def pooled_columns(inputs: Inputs, by_columns: bool) -> list[dict[str, Secret]]:
    """Group the inputs of `Moments`: a table for each party, or one if columns are split."""

    def side_by_side(parties: Inputs, name: str) -> Secret:
        keys = (name, _LABEL + name)
        parts = [party[key] for key in keys for party in parties if key in party]
        return concatenate(parts, axis=1) if len(parts) > 1 else parts[0]

    groups = [inputs] if by_columns else [[party] for party in inputs]
    names = [name for name in (*COLUMN_INPUTS, "few") if name in inputs[0]]
    return [{name: side_by_side(group, name) for name in names} for group in groups]


def pooled_inputs(inputs: Inputs, name: str) -> Secret:
    return concatenate([party[name] for party in inputs if name in party])
