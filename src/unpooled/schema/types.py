"""What the parties agreed about their columns: all that is needed to encode a row."""

from typing import Literal, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType

from unpooled.arrays import Flags, Floats
from unpooled.formula.nodes import Expression, Level, leaves

MISSING_LEVEL = "(missing)"
OTHER_LEVEL = "(other)"


class _Part(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Number(_Part, frozen=True, tag_field="kind", tag="number"):
    """Clipped to `bounds`, filled with `mean` if missing, then (value - centre) / scale."""

    name: str
    date: bool = False  # the value is days since 1970-01-01
    bounds: tuple[float, float] | None = None
    mean: float = 0.0
    centre: float = 0.0
    scale: float = 1.0

    @property
    def width(self) -> int:
        return 1

    def encoded_names(self) -> list[str]:
        return [self.name]


class Term(Number, frozen=True, kw_only=True, tag_field="kind", tag="term"):
    """A number that a formula works out from the schema's `sources`."""

    expression: Expression

    @property
    def levels(self) -> list[Level]:
        """It is 0 outside the rows that hold all of these."""
        return [leaf for leaf in leaves(self.expression) if isinstance(leaf, Level)]


class Category(_Part, frozen=True, tag_field="kind", tag="category"):
    """One 0/1 column per level, then one for missing cells and one for other levels, if present."""

    name: str
    keys: tuple[str, ...] = ()  # what a cell is matched against
    levels: tuple[str, ...] = ()  # the same levels, as a party spelt them
    yes_no: bool = False  # all spellings of yes are one level, and so are all of no
    missing: bool = False
    other: bool = False
    reference: int | UnsetType = UNSET  # the level to measure against, unless it is too rare
    pinned: bool | UnsetType = UNSET  # no other level may take its place

    @property
    def width(self) -> int:
        return len(self.keys) + self.missing + self.other

    def encoded_names(self) -> list[str]:
        levels = [*self.levels, *[MISSING_LEVEL] * self.missing, *[OTHER_LEVEL] * self.other]
        return [f"{self.name}={level}" for level in levels]


class Block(_Part, frozen=True, tag_field="kind", tag="block"):
    """Unnamed numeric columns, from an array or a LIBSVM file. An empty list changes nothing."""

    width: int
    first_index: int | None = None  # the LIBSVM index of the first column; None for an array
    mean: tuple[float, ...] = ()
    centre: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()

    def encoded_names(self) -> list[str]:
        first = self.first_index or 0
        return [f"x{index}" for index in range(first, first + self.width)]


class Label(_Part, frozen=True):
    name: str | None = None
    keys: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()  # of two, the second is the positive one
    positive: tuple[str, ...] = ()  # if given, these keys are the second class, all else the first
    yes_no: bool = False
    value_type: Literal["text", "integer", "float", "boolean"] = "text"  # of predictions in Python
    bounds: tuple[float, float] | None = None
    centre: float = 0.0  # taken from a regression's label, and added back to its predictions
    expression: Expression | UnsetType = UNSET  # a function of the column, which is predicted
    counted: str | UnsetType = UNSET  # without classes, the value that is read as 1

    @property
    def event(self) -> str | None:
        """The value that counts as the event; None for a numeric outcome or over two classes."""
        return self.classes[1] if len(self.classes) == 2 else self.counted or None


class Fourier(_Part, frozen=True):
    """Random Fourier features (Rahimi and Recht, 2007), whose inner products are the RBF kernel."""

    gamma: float
    components: int
    seed: int

    def waves(self, width: int) -> tuple[Floats, Floats]:
        """Frequencies and phases. NumPy keeps RandomState's stream fixed, so a seed stores them."""
        random = np.random.RandomState(self.seed)
        frequencies = np.sqrt(2 * self.gamma) * random.normal(size=(width, self.components))
        return frequencies, random.uniform(0, 2 * np.pi, size=self.components)

    @property
    def amplitude(self) -> float:
        return float(np.sqrt(2 / self.components))


class Scaling(NamedTuple):
    """The numeric steps of the encoding, with one entry per encoded column."""

    mean: Floats
    centre: Floats
    scale: Floats


Feature = Number | Term | Category | Block


class Schema(_Part, frozen=True):
    features: tuple[Feature, ...]
    label: Label
    fourier: Fourier | None = None
    sources: tuple[Number | Category, ...] | UnsetType = UNSET  # the columns of any terms
    offset: Expression | UnsetType = UNSET  # added to the score

    @property
    def columns(self) -> list[Number | Category]:
        """The table's columns that the features are made of."""
        plain = [own for own in self.features if not isinstance(own, Block | Term)]
        return list({own.name: own for own in (*(self.sources or ()), *plain)}.values())

    @property
    def width(self) -> int:
        """Encoded columns, before any Fourier features."""
        return sum(feature.width for feature in self.features)

    @property
    def inputs(self) -> int:
        """Columns that the weights apply to."""
        return self.fourier.components if self.fourier else self.width

    def spans(self) -> list[tuple[Feature, slice]]:
        """Each feature with its place among the encoded columns."""
        spans, start = [], 0
        for feature in self.features:
            spans.append((feature, slice(start, start + feature.width)))
            start += feature.width
        return spans

    def encoded_names(self) -> list[str]:
        return [name for feature in self.features for name in feature.encoded_names()]

    def one_hot(self) -> Flags:
        """Which encoded columns are levels."""
        kinds = [isinstance(feature, Category) for feature in self.features]
        return np.repeat(kinds, [feature.width for feature in self.features])

    def unnamed_levels(self) -> list[int]:
        """List the encoded columns that stand for a category's missing cells or other levels."""
        return [
            column
            for feature, span in self.spans()
            if isinstance(feature, Category)
            for column in range(span.start + len(feature.keys), span.stop)
        ]

    def scaling(self) -> Scaling:
        scaling = Scaling(np.zeros(self.width), np.zeros(self.width), np.ones(self.width))
        for feature, span in self.spans():
            if not isinstance(feature, Category):
                parts = feature.mean, feature.centre, feature.scale
                for whole, part in zip(scaling, parts, strict=True):
                    if part != ():
                        whole[span] = part
        return scaling
