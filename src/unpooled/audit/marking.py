"""The true rows, which serve only to mark the guesses."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from unpooled.arrays import Features, Flags, Floats, Indices
from unpooled.audit.attempt import NOTHING, Attempt, Cell, Guess, Reading
from unpooled.audit.knowledge import EXACT
from unpooled.privacy.guard.duplicates import MIN_GROUP_SIZE
from unpooled.schema.encode import encode, unscaled
from unpooled.schema.labels import class_codes
from unpooled.schema.party_table import PartyTable
from unpooled.schema.targets import label_numbers
from unpooled.schema.types import Category, Schema
from unpooled.study.base import Study

_SAMPLE_ROWS = 1500
_SAMPLE_CELLS = 5_000_000


class Truth:
    """One party's rows, in the form of a guess."""

    def __init__(
        self, own: PartyTable, schema: Schema, study: Study, held_out: Flags | None = None
    ) -> None:
        self.table, self.schema = own.table, schema
        self.held_out = held_out  # which rows --holdout kept out of training
        if own.label is None:
            self.labels = np.full(own.n_rows, np.nan)
        elif schema.label.classes:
            self.labels = class_codes(own.label, schema.label).astype(np.float64)
        else:
            unbounded = msgspec.structs.replace(schema.label, bounds=None)
            self.labels = label_numbers(own.label, unbounded, study, lambda text: None)

    @cached_property
    def features(self) -> Features:
        plain = msgspec.structs.replace(self.schema, fourier=None)
        return encode(self.table, plain, lambda text: None)

    def matches(self, guess: Guess) -> Indices:
        """The rows that equal the guess."""
        order, keys, probe, tolerance = self._index
        key, reach = guess.row @ probe, np.abs(probe) @ tolerance
        near = order[keys.searchsorted(key - reach) : keys.searchsorted(key + reach, "right")]
        if self.held_out is not None and (guess.held_out or guess.copies is not None):
            near = near[self.held_out[near] == guess.held_out]
        return near[(np.abs(self.dense(near) - guess.row) <= tolerance).all(axis=1)]

    def holders(self, cell: Cell) -> Indices:
        """The rows that hold the cell. A gap holds none, whatever it is filled with."""
        tolerance = EXACT * self.schema.scaling().scale[cell.column]
        return np.flatnonzero(np.abs(self._column(cell.column) - cell.value) <= tolerance)

    def cells(self, column: int) -> Floats:
        """Those that were trained on."""
        values = self._column(column)
        return np.asarray(values[self._trained & ~np.isnan(values)])

    @cached_property
    def filled(self) -> Floats:
        """How many of those each column has."""
        if not isinstance(self._unscaled, np.ndarray):
            return np.full(self.schema.width, float(self._trained.sum()))
        return np.asarray((~np.isnan(self._unscaled[self._trained])).sum(axis=0), np.float64)

    @cached_property
    def level_sizes(self) -> Floats:
        """How many training rows are not 0 in each column."""
        rows = self._unscaled[np.flatnonzero(self._trained)]
        return np.asarray((abs(rows) > 0).sum(axis=0), np.float64).ravel()

    def in_level(self, column: int) -> Indices:
        return np.flatnonzero(self._trained & (np.abs(self._column(column)) > 0))

    @cached_property
    def _trained(self) -> Flags:
        return np.ones(self.table.n_rows, bool) if self.held_out is None else ~self.held_out

    def _column(self, column: int) -> Floats:
        part = self._unscaled[:, [column]]
        return np.asarray(part if isinstance(part, np.ndarray) else part.toarray()).ravel()

    @cached_property
    def _unscaled(self) -> Features:
        return unscaled(self.table, self.schema, lambda text: None)

    def dense(self, rows: Indices) -> Floats:
        part = self.features[rows]
        return np.asarray(part if isinstance(part, np.ndarray) else part.toarray())

    def sample(self, among: int = 1) -> Indices:
        """Evenly spread rows, few enough to hold densely when `among` parties each give theirs."""
        count = max(2, min(_SAMPLE_ROWS, _SAMPLE_CELLS // self.schema.width) // among)
        count = min(count, self.table.n_rows)
        return np.unique(np.linspace(0, self.table.n_rows - 1, count).astype(np.intp))

    @cached_property
    def _index(self) -> tuple[Indices, Floats, Floats, Floats]:
        size = np.abs(rows := self.dense(self.sample())).sum(axis=0) / max(len(rows), 1)
        tolerance = EXACT * np.maximum(size, 1.0)
        probe = np.random.default_rng(0).normal(size=len(size)) / np.maximum(size, 1.0)
        keys = self.features @ probe
        order = np.argsort(keys)
        return order, keys[order], probe, tolerance


Place = tuple[str, int]  # a party, and one of its rows


class Read(NamedTuple):
    """How a reading of one person's label came out."""

    right: bool | None  # None: it gave no answer
    blind_right: bool


@dataclass
class Recovered:
    """What one attempt or several came to, once their guesses are marked."""

    rows: dict[Place, Guess] = field(default_factory=dict)  # each with its earliest guess
    labels: set[Place] = field(default_factory=set)
    one_of_a_kind: set[Place] = field(default_factory=set)
    cells: set[tuple[Place, int]] = field(default_factory=set)  # with the column
    read: dict[Place, Read] = field(default_factory=dict)  # the first answer counts
    wrong: list[Guess | Cell] = field(default_factory=list)
    tried: int = 0
    not_tried: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, attempt: Attempt, outsiders: Mapping[str, Truth]) -> "Recovered":
        marked = cls(tried=attempt.tried, not_tried=attempt.not_tried)
        for guess in sorted(attempt.guesses, key=lambda guess: guess.round):
            marked._mark(guess, outsiders)
        for cell in attempt.cells:
            holders = [
                ((name, row), cell.column)
                for name, truth in outsiders.items()
                for row in truth.holders(cell).tolist()
            ]
            marked.cells.update([held for held in holders if held not in marked.cells][:1])
            marked.wrong += [] if holders else [cell]
        if attempt.readings:
            marked._mark_readings(attempt.readings, outsiders)
        return marked

    @property
    def read_right(self) -> set[Place]:
        return {place for place, read in self.read.items() if read.right}

    @classmethod
    def joined(cls, parts: Iterable["Recovered"]) -> "Recovered":
        whole = cls()
        for part in parts:
            for place, guess in part.rows.items():
                earlier = whole.rows.setdefault(place, guess)
                label = guess.label if np.isnan(earlier.label) else earlier.label
                first = guess if guess.round < earlier.round else earlier
                whole.rows[place] = first._replace(label=label)
            for place, read in part.read.items():
                whole._keep(place, read)
            whole.labels |= part.labels
            whole.one_of_a_kind |= part.one_of_a_kind
            whole.cells |= part.cells
            whole.wrong += part.wrong
            whole.tried += part.tried
            whole.not_tried |= part.not_tried
        return whole

    def lucky(self, absent: Sequence[Truth]) -> int:
        """How many of the wrong guesses match rows that took no part in the run."""
        return sum(
            any(len(t.holders(one) if isinstance(one, Cell) else t.matches(one)) for t in absent)
            for one in self.wrong
        )

    def _keep(self, place: Place, read: Read) -> None:
        if place not in self.read or self.read[place].right is None:
            self.read[place] = read

    def _mark_readings(self, readings: Sequence[Reading], outsiders: Mapping[str, Truth]) -> None:
        """The attacker is granted to know who is alone in a level. Other readings are void."""
        sizes = np.sum([truth.level_sizes for truth in outsiders.values()], axis=0)
        for column, label, blind, slopes, near in (
            one for one in readings if sizes[one.column] == 1
        ):
            name, truth = next((n, t) for n, t in outsiders.items() if t.level_sizes[column])
            rows = truth.in_level(column)
            true = truth.labels[rows[0]]
            if slopes is not None:
                true -= truth.dense(rows)[0] @ slopes
            right = None if np.isnan(label) else bool(abs(label - true) <= near)
            self._keep((name, int(rows[0])), Read(right, bool(abs(blind - true) <= near)))
            self.tried += 1
        if not self.read:
            self.not_tried.add(f"{NOTHING} no outsider is alone in a level")

    def _mark(self, guess: Guess, outsiders: Mapping[str, Truth]) -> None:
        """A guess that says how many copies there are is right only if that is so."""
        matches = {name: truth.matches(guess) for name, truth in outsiders.items()}
        copies = sum(map(len, matches.values()))
        if not copies or guess.copies not in (None, copies):
            self.wrong.append(guess)
            return
        for name, rows in matches.items():
            # A pattern that a large group shares is nobody's own row.
            for row in rows.tolist() if len(rows) < MIN_GROUP_SIZE else ():
                self.rows.setdefault((name, row), guess)
                if copies == 1:
                    self.one_of_a_kind.add((name, row))
                if np.isclose(guess.label, outsiders[name].labels[row], rtol=1e-5, atol=1e-6):
                    self.labels.add((name, row))


def guessed_blind(truths: Mapping[str, Truth], teams: Iterable[Sequence[str]]) -> int:
    """The one-of-a-kind rows that attackers hit with no message, by guessing their own."""
    probe = np.random.default_rng(0).normal(size=next(iter(truths.values())).features.shape[1])
    keys = np.concatenate([truth.features @ probe for truth in truths.values()])
    _, kinds, everywhere = np.unique(keys.round(10), return_inverse=True, return_counts=True)
    owners = np.repeat(range(len(truths)), [truth.table.n_rows for truth in truths.values()])
    twice = everywhere[kinds] == 2  # once inside a team and once outside it
    kinds, owners = kinds[twice], owners[twice]
    hit = np.zeros(len(kinds), bool)
    for members in teams:
        inside = np.array([name in members for name in truths])[owners]
        hit |= ~inside & np.isin(kinds, kinds[inside])
    return int(hit.sum())


def readable(row: Floats, schema: Schema) -> dict[str, float | str]:
    """A guess's cells in their original units."""
    _, centre, scale = schema.scaling()
    original, values = row * scale + centre, {}
    for feature, span in schema.spans():
        names = feature.encoded_names()
        if isinstance(feature, Category):
            value: float | str = names[int(original[span].argmax())][len(feature.name) + 1 :]
            values[feature.name] = value
        else:
            rounded = np.where(np.abs(original[span]) < 1e-7 * scale[span], 0.0, original[span])
            cells = zip(names, rounded, strict=True)
            values |= {name: float(f"{x:.7g}") for name, x in cells if x or len(names) == 1}
    return values
