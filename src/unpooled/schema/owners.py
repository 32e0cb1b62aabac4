"""Which party holds which of a model's columns, when they are split."""

from collections.abc import Mapping

import msgspec
import numpy as np

from unpooled.arrays import Indices
from unpooled.errors import InputError
from unpooled.formula.nodes import Expression, Level, Variable, leaves
from unpooled.schema.types import Block, Feature, Schema, Term
from unpooled.tables.spelling import name_key
from unpooled.text import listed


class Owners(msgspec.Struct, frozen=True):
    holder: str  # of the label
    columns: dict[str, str]  # each one's party, by its name's key

    def of(self, part: Feature | Expression) -> str:
        """Return the party that holds the columns of a feature or an expression."""
        assert not isinstance(part, Block)
        if isinstance(part, Feature) and not isinstance(part, Term):
            return self.columns[name_key(part.name)]
        found = leaves(part.expression if isinstance(part, Term) else part)
        names = [leaf.name for leaf in found if isinstance(leaf, Variable | Level)]
        if len(owners := dict.fromkeys(self.columns[name_key(name)] for name in names)) > 1:
            raise InputError(
                f"--formula has a term of {listed(dict.fromkeys(names))}, which are at "
                f"{listed(owners, quote=False)}. With --vertical, the columns of a term must be "
                "one party's. Take that term out."
            )
        return next(iter(owners), self.holder)

    def part_of(self, schema: Schema, party: str) -> tuple[Schema, Indices]:
        """Return the features that one party can encode, and their places among all."""
        own = [(feature, at) for feature, at in schema.spans() if self.of(feature) == party]
        sources = tuple(column for column in schema.sources or () if self.of(column) == party)
        has_terms = any(isinstance(feature, Term) for feature, _ in own)
        part = Schema(
            features=tuple(feature for feature, _ in own),
            label=schema.label,
            sources=sources if has_terms else msgspec.UNSET,
            offset=schema.offset if party == self.holder else msgspec.UNSET,
        )
        return part, np.array([k for _, at in own for k in range(at.start, at.stop)], np.intp)

    def renamed(self, names: Mapping[str, str]) -> "Owners":
        return Owners(names[self.holder], {key: names[own] for key, own in self.columns.items()})
