"""Rare values that a party names when the classes and levels are agreed."""

from typing import Any, cast

from unpooled.audit.attempt import Allowance
from unpooled.audit.results.claims import Found, Statement, Truth
from unpooled.audit.results.run import Seen
from unpooled.audit.results.sites import Site
from unpooled.schema.party_table import declared
from unpooled.study.base import PARTY
from unpooled.tables.spelling import label_key
from unpooled.text import quoted


def from_names(seen: Seen, allowance: Allowance) -> Found:
    """A name counts if under `few` of its party's rows hold it, and the study did not give it."""
    study = seen.model.study
    for party, names in seen.names.items():
        for column, named in {seen.label: names.classes, **names.levels}.items():
            given = [*(declared(study.levels, column) or ()), *study.positive]
            if column == PARTY or not named.spellings:
                continue
            ours = {key for site in seen.own.each for key in _held(seen, site, column)}
            for value in named.spellings:
                if (key := label_key(value)) not in map(label_key, given):
                    about = f"a few rows of {party} have {quoted(value)} as their {column}"
                    yield Statement(about, True, key in ours, _is_rare(seen, party, column, key))


def _is_rare(seen: Seen, party: str, column: str, key: str) -> Any:
    def true(truth: Truth) -> bool | None:
        site = next(site for site in truth[seen.name].each if site.party == party)
        return True if 0 < _held(seen, site, column).get(key, 0) < seen.few else None

    return true


def _held(seen: Seen, site: Site, column: str) -> dict[str, int]:
    cells = site.rows.label if column == seen.label else site.rows.column(column)
    tally, held = cast(Any, cells).tally(), dict[str, int]()
    for key, count in zip(map(label_key, tally.spellings), tally.counts, strict=True):
        held[key] = held.get(key, 0) + int(count)
    return held
