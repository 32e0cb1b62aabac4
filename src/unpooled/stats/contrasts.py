"""Which level of each category the others are measured against. It holds no names."""

from typing import Self

import msgspec
import numpy as np

from unpooled.arrays import Flags
from unpooled.errors import InputError
from unpooled.schema.types import Category, Schema, Term
from unpooled.text import listed

ASIDE_SCORE = 30.0  # stands for the infinite coefficient of a level whose outcome never varies


class _Levels(msgspec.Struct, frozen=True, array_like=True):
    start: int
    stop: int
    reference: int
    pinned: bool


class Contrasts(msgspec.Struct, frozen=True):
    """The levels of each category and its reference, as indices of encoded columns."""

    categories: list[_Levels] = []
    nested: list[tuple[int, int]] = []  # a level, and a term that is 0 outside it

    @classmethod
    def of(cls, schema: Schema) -> Self:
        if schema.fourier:
            return cls()
        categories = {
            feature.name: _Levels(
                at.start, at.stop, at.start + (feature.reference or 0), bool(feature.pinned)
            )
            for feature, at in schema.spans()
            if isinstance(feature, Category) and feature.width
        }
        nested = [
            (categories[level.name].start + level.place, at.start)
            for feature, at in schema.spans()
            for level in (feature.levels if isinstance(feature, Term) else ())
            if level.name in categories
        ]
        return cls(list(categories.values()), nested)

    def memberships(self, width: int) -> Flags:
        """Flag the levels of each category, in a row for each."""
        rows = [np.isin(range(width), range(own.start, own.stop)) for own in self.categories]
        return np.array(rows, bool).reshape(-1, width)

    def levels(self, width: int) -> Flags:
        return np.asarray(self.memberships(width).any(axis=0))

    def whole_factors(self, levels: Flags) -> Flags:
        """Flag all the levels of each category that has one of these, and the terms within them."""
        categories = self.memberships(len(levels))
        return self.with_nested((categories @ levels) @ categories)

    def references(self, hidden: Flags, absent: Flags) -> list[int]:
        """Choose each category's reference: the preferred level, or else the first, not `hidden`.

        If all are hidden, it takes one that is not `absent`.
        """
        faults = 2 * (hidden.astype(int) + absent)
        faults[[category.reference for category in self.categories]] -= 1
        return [
            category.start + int(faults[category.start : category.stop].argmin())
            for category in self.categories
        ]

    def unfit(self, hidden: Flags) -> Flags:
        """Flag the references that are `hidden`, and that no other level may replace."""
        pinned = [category.reference for category in self.categories if category.pinned]
        return np.asarray(hidden & np.isin(np.arange(len(hidden)), pinned))

    def aside(self, unvaried: Flags, absent: Flags) -> Flags:
        """Flag the levels whose outcome never varies and whose rows can be set aside.

        Their coefficients have no limit, and the others' tend to those of the remaining rows. That
        fails only for a category of which no level would be left.
        """
        found = np.zeros(len(unvaried), bool)
        for start, stop, *_ in map(msgspec.structs.astuple, self.categories):
            if not (unvaried | absent)[start:stop].all():
                found[start:stop] = (unvaried & ~absent)[start:stop]
        return found

    def with_nested(self, levels: Flags) -> Flags:
        within = [term for level, term in self.nested if levels[level]]
        return np.asarray(levels | np.isin(np.arange(len(levels)), within))

    def names(self, schema: Schema, hidden: Flags, absent: Flags) -> dict[int, str]:
        """Name, for each encoded column of a category, the level that it is measured against."""
        names, found = schema.encoded_names(), dict[int, str]()
        owners = [feature for feature in schema.features for _ in range(feature.width)]
        for category, first in zip(self.categories, self.references(hidden, absent), strict=True):
            level = names[first][len(getattr(owners[first], "name", "")) + 1 :]
            found |= dict.fromkeys(range(category.start, category.stop), level)
        return found


def reference_error(schema: Schema, unfit: Flags, min_count: int) -> InputError:
    names = [
        name for name, is_unfit in zip(schema.encoded_names(), unfit, strict=False) if is_unfit
    ]
    return InputError(
        f"Nothing can be measured against {listed(names)}: under {min_count} rows hold that level, "
        "or their outcome never varies. Choose another with --reference COLUMN=LEVEL."
    )
