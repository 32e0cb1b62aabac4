"""The true rows, which serve only to mark the guesses."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from unpooled.arrays import Features, Floats, Indices
from unpooled.audit.knowledge import EXACT, Guess
from unpooled.data.encode import encode
from unpooled.data.holding import Holding
from unpooled.data.labels import class_codes
from unpooled.data.scaling import finish
from unpooled.data.table import Matrix, Table
from unpooled.learners.objective import class_targets
from unpooled.learners.rows import Rows
from unpooled.privacy.twins import CROWD
from unpooled.schema import Block, Schema

_SAMPLE_ROWS = 1500
_SAMPLE_CELLS = 5_000_000


@dataclass(frozen=True)
class Truth:
    """One party's rows, in the form of a guess."""

    table: Table | Matrix
    features: Features
    labels: Floats
    schema: Schema

    @classmethod
    def of(cls, holding: Holding, schema: Schema) -> "Truth":
        plain = msgspec.structs.replace(schema, fourier=None)
        if holding.label is None:
            labels = np.full(holding.n_rows, np.nan)
        elif schema.label.classes:
            labels = class_codes(holding.label, schema.label).astype(np.float64)
        else:
            labels = holding.label.numbers()
        return cls(holding.table, encode(holding.table, plain, lambda text: None), labels, schema)

    def matches(self, guess: Guess) -> Indices:
        """The rows that equal the guess."""
        order, keys, probe, tolerance = self._index
        key, reach = guess.row @ probe, np.abs(probe) @ tolerance
        near = order[
            np.searchsorted(keys, key - reach) : np.searchsorted(keys, key + reach, "right")
        ]
        return near[(np.abs(self.dense(near) - guess.row) <= tolerance).all(axis=1)]

    def personal_matches(self, guess: Guess) -> Indices:
        """As `matches`, but a pattern that a crowd shares is nobody's own row."""
        rows = self.matches(guess)
        return rows if len(rows) < CROWD else rows[:0]

    def dense(self, rows: Indices) -> Floats:
        part = self.features[rows]
        return np.asarray(part if isinstance(part, np.ndarray) else part.toarray())

    def sample(self, among: int = 1) -> Indices:
        """Evenly spread rows, few enough to hold densely when `among` parties each give theirs."""
        count = max(2, min(_SAMPLE_ROWS, _SAMPLE_CELLS // self.schema.width) // among)
        return np.unique(np.linspace(0, self.table.n_rows - 1, count).astype(np.intp))

    @cached_property
    def _index(self) -> tuple[Indices, Floats, Floats, Floats]:
        size = np.abs(self.dense(self.sample())).mean(axis=0)
        tolerance = EXACT * np.maximum(size, 1.0)
        probe = np.random.default_rng(0).normal(size=self.schema.width) / np.maximum(size, 1.0)
        keys = self.features @ probe
        order = np.argsort(keys)
        return order, keys[order], probe, tolerance


def sampled_rows(truths: Sequence[Truth], among: int) -> Rows:
    """A sample of these rows as a learner sees them."""
    schema, chosen = truths[0].schema, [truth.sample(among) for truth in truths]
    features = np.vstack([truth.dense(rows) for truth, rows in zip(truths, chosen, strict=True)])
    labels = np.concatenate(
        [truth.labels[rows] for truth, rows in zip(truths, chosen, strict=True)]
    )
    unscaled = Schema(
        features=(Block(width=schema.width),), label=schema.label, fourier=schema.fourier
    )
    if schema.label.classes:
        targets = class_targets(labels.astype(np.intp), len(schema.label.classes))
    else:
        targets = np.nan_to_num(labels - schema.label.centre, nan=1.0)[np.newaxis]
    return Rows(finish(features, unscaled), targets)
