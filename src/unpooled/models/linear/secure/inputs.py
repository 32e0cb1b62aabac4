"""What a party hands in for training, and how the engine puts the parties' parts together."""

from collections.abc import Sequence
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
from unpooled.stats.secure_moments import COLUMN_INPUTS, check_range, column_inputs

SMALLER = "Use fewer rows or columns."
_LABEL = "label "


class PartyRows(NamedTuple):
    """What one party holds of the unscaled table."""

    source: str
    features: Features
    labels: Floats | None
    span: slice | None = None  # with split columns, where this party's lie among all
    extras: Extras = MappingProxyType({})

    def taken(self, rows: Indices) -> "PartyRows":
        labels = None if self.labels is None else self.labels[rows]
        extras = {name: values[rows] for name, values in self.extras.items()}
        return self._replace(features=self.features[rows], labels=labels, extras=extras)


def training_inputs(settings: Settings, local: PartyRows, names: Sequence[str]) -> dict[str, Input]:
    """Check a party's rows and turn them into the engine's inputs. `names` covers all columns."""
    source, features, labels, span, _ = local
    if reason := settings.too_large(features.shape[0]):
        raise BeyondEngine(f"{reason} {SMALLER}")
    span = span or slice(0, settings.width)
    table = features if isinstance(features, np.ndarray) else features.toarray()
    check_range(table, names[span], source)
    inputs = column_inputs(table, settings.columns[span])
    if labels is not None and settings.classes:
        classes = labels[:, np.newaxis] == np.arange(settings.classes)
        inputs["classes"] = Input(classes.astype(np.float64), 0)
    if labels is not None and settings.regresses:
        check_range(labels[:, np.newaxis], names[-1:], source)
        label = column_inputs(labels[:, np.newaxis], settings.columns[-1:])
        inputs |= {_LABEL + name: values for name, values in label.items()}
    return inputs


def pooled_columns(inputs: Inputs, by_columns: bool) -> list[dict[str, Secret]]:
    """Group the inputs of `Moments`: a table for each party, or one if columns are split."""

    def side_by_side(parties: Inputs, name: str) -> Secret:
        keys = (name, _LABEL + name)
        return concatenate(
            [party[key] for key in keys for party in parties if key in party], axis=1
        )

    groups = [inputs] if by_columns else [[party] for party in inputs]
    return [{name: side_by_side(group, name) for name in COLUMN_INPUTS} for group in groups]


def pooled_inputs(inputs: Inputs, name: str) -> Secret:
    return concatenate([party[name] for party in inputs if name in party])
