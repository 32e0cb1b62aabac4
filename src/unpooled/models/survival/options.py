"""The options of Cox regression, and each row's time and stratum."""

import hashlib
from typing import Annotated, Any

import numpy as np

from unpooled.arrays import Floats
from unpooled.formula.nodes import columns_in
from unpooled.models.linear.options import LinearStudy
from unpooled.models.survival.timed import Entry, Event, Time, Times, row_times, timed_columns
from unpooled.schema.levels import matcher
from unpooled.schema.party_table import among
from unpooled.study.base import PARTY
from unpooled.study.options import About
from unpooled.tables.spelling import yes_no
from unpooled.tables.table import Table

STRATUM_BITS = 52


class CoxStudy(LinearStudy, frozen=True, kw_only=True):
    """The options of a Cox model. Its `label` is the column of events."""

    # fmt: off
    time: Time = None
    event: Event = None
    entry: Entry = None
    times: Times = ()
    strata: Annotated[tuple[str, ...], About(
        "names", "Columns, or party, within whose levels the baseline hazard is shared.",
    )] = ()
    # fmt: on

    other_times: tuple[float, ...] = ()  # at which the study's other analyses open survival

    @property
    def duration(self) -> str | None:
        return self.time

    @property
    def has_local_risk_sets(self) -> bool:
        return among(self.strata, PARTY)

    @property
    def absorbed_terms(self) -> list[str]:
        """The terms that are made of strata alone, and so are part of the baseline hazards."""
        columns: dict[str, list[str]] = {name: [name] for name in self.features}
        if (formula := self.parsed_formula) is not None:
            columns = {
                ":".join(factor.name for factor in term): [
                    name for factor in term for name in columns_in(factor.expressions[0])
                ]
                for term in formula.terms
            }
        return [
            term for term, names in columns.items() if all(among(self.strata, n) for n in names)
        ]

    @property
    def grouping(self) -> tuple[str, ...]:
        return (*super().grouping, *self.strata)

    @property
    def named_columns(self) -> dict[str, tuple[str, ...]]:
        return super().named_columns | timed_columns(self) | {"--strata": self.strata}

    @property
    def opens_baseline(self) -> bool:
        return bool(self.times) and self.intervals and self.within is None

    @property
    def tests_hazards(self) -> bool:
        return self.intervals and self.within is None

    def row_keys(self, table: Table) -> dict[str, Floats]:
        stratum = {"stratum": self._strata_of(table)}
        return super().row_keys(table) | row_times(table, self) | stratum

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in super().settings().items() if name != "label"}

    def _strata_of(self, table: Table) -> Floats:
        """Hash each row's stratum. All parties get the same digest, so no level has to be named."""
        digests = np.zeros(table.n_rows, np.uint64)
        for place, name in enumerate(self.strata):
            codes, keys, *_ = table.require(name, "--strata").levels()
            match = matcher(all(yes_no(key) is not None for key in keys))
            hashed = [hashlib.sha256(f"{place}/{match(key)}".encode()).digest()[:8] for key in keys]
            digests ^= np.frombuffer(b"".join([*hashed, bytes(8)]), "<u8")[codes]
        return (digests >> np.uint64(64 - STRATUM_BITS)).astype(np.float64)
