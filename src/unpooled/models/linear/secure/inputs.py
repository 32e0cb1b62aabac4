"""What a party hands in for training, and how the engine puts the parties' parts together."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Features, Floats, Indices
from unpooled.errors import BeyondEngine
from unpooled.models.linear.extras import Extras
from unpooled.models.linear.secure.settings import Settings
from unpooled.mpc.job import Inputs
from unpooled.mpc.secret import Secret, concatenate
from unpooled.mpc.shares import Input
from unpooled.privacy.disclosure.leverage import candidates_of
from unpooled.protocols.decisions.joint import whole
from unpooled.stats.secure_moments import COLUMN_INPUTS, check_range, column_inputs, flags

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

    def taken(self, rows: Indices) -> "PartyRows":
        labels = None if self.labels is None else self.labels[rows]
        extras = {name: values[rows] for name, values in self.extras.items()}
        return self._replace(features=self.features[rows], labels=labels, extras=extras)


def training_inputs(settings: Settings, local: PartyRows, names: Sequence[str]) -> dict[str, Input]:
    """Check a party's rows and turn them into the engine's inputs. `names` covers all columns."""
    source, features, labels, span, extras, cells = local
    if reason := settings.too_large(features.shape[0]):
        raise BeyondEngine(f"{reason} {SMALLER}")
    span = span or slice(0, settings.width)
    table = features if isinstance(features, np.ndarray) else features.toarray()
    check_range(table, names[span], source)
    inputs = column_inputs(table, settings.columns[span])
    if labels is not None and settings.classes:
        classes = labels[:, np.newaxis] == np.arange(settings.classes)
        inputs["classes"] = Input(classes.astype(np.float64), 0)
    if labels is not None and (further := settings.beside + ["outcome"] * settings.regresses):
        table = np.column_stack([{**extras, "outcome": labels}[name] for name in further])
        check_range(table, [names[-1] if name == "outcome" else name for name in further], source)
        label = column_inputs(table, settings.columns[settings.width :])
        inputs |= {_LABEL + name: values for name, values in label.items()}
    return inputs | _check_inputs(settings, inputs, cells, extras.get("weights"))


def _check_inputs(
    settings: Settings, inputs: Mapping[str, Input], cells: Floats | None, weights: Floats | None
) -> dict[str, Input]:
    """Return what a party hands in for the disclosure check, besides its columns."""
    if (check := settings.check) is None:
        return {}
    sides = [side for side in ("", _LABEL) if side + "rows" in inputs]
    found = {
        side + "few": whole(inputs[side + "counts"].values[:3] < settings.min_count)
        for side in sides
    }
    if cells is not None:
        found["cells"] = Input(cells, 0)
    if check.judged and not settings.by_columns:
        table = np.hstack([inputs[side + "rows"].values for side in sides])
        present = inputs["present"]
        judged = [*check.judged, *range(settings.width, len(settings.columns))]
        has_gaps = np.isin(np.flatnonzero(flags(settings.columns, "gaps")), judged)
        table_judged = np.hstack([table[:, judged], present.values[:, has_gaps]])
        rows, count = candidates_of(table_judged, weights)
        found |= {
            "candidate rows": Input(table[rows]),
            "candidate present": Input(present.values[rows], 0),
            "outstanding": whole([count > 0, count > FEW_CANDIDATES]),
        }
    return found


def candidate_tables(inputs: Inputs, most: int | None) -> list[dict[str, Secret]]:
    """Return each party's first rows of those that may be singled out, as `Moments` takes them."""
    names = ("rows", "present")
    return [{name: party[f"candidate {name}"][:most] for name in names} for party in inputs]


def pooled_columns(inputs: Inputs, by_columns: bool) -> list[dict[str, Secret]]:
    """Group the inputs of `Moments`: a table for each party, or one if columns are split."""

    def side_by_side(parties: Inputs, name: str) -> Secret:
        keys = (name, _LABEL + name)
        return concatenate(
            [party[key] for key in keys for party in parties if key in party], axis=1
        )

    groups = [inputs] if by_columns else [[party] for party in inputs]
    names = [name for name in (*COLUMN_INPUTS, "few") if name in inputs[0]]
    return [{name: side_by_side(group, name) for name in names} for group in groups]


def pooled_inputs(inputs: Inputs, name: str) -> Secret:
    return concatenate([party[name] for party in inputs if name in party])
