"""The ways in which people write numbers, applied to all the distinct cells of a column at once."""

import re
from typing import Literal, TypeAlias

import numpy as np
import pyarrow.compute as pc

from unpooled.tables import arrow
from unpooled.tables.arrow import Arrow, Floats, Mask

Mark: TypeAlias = Literal["point", "comma"]
MARKS: tuple[Mark, ...] = ("point", "comma")
OTHER_MARK: dict[Mark, Mark] = {"point": "comma", "comma": "point"}

_GAP = " '\u2019\u00a0\u2009\u202f"
_CURRENCY = r"(?:US|R|A|C)?\$|[€£¥₹₩₽₺₪]|CHF|EUR|USD|GBP"
_SPACE = "[ \u00a0\u202f]?"


def _grammar(mark: str, group: str) -> str:
    groups = [f"[1-9][0-9]{{0,2}}(?:[{each}][0-9]{{3}})+" for each in (group, _GAP)]
    lakhs = ["[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"] if group == "," else []
    plain = f"(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    return f"[+-]?(?:{plain}|(?:{'|'.join(groups + lakhs)})(?:[{mark}][0-9]+)?)"


GRAMMAR: dict[Mark, str] = {"point": _grammar(".", ","), "comma": _grammar(",", ".")}
# Wider than the grammar: a column of these is meant as numbers, so it is read or refused.
NUMBER_LIKE = (
    f"[-+(\u2212\u2013]?(?:(?:{_CURRENCY}){_SPACE})?[-+(\u2212]?{_SPACE}[.,]?[0-9][0-9.,{_GAP}]*"
    f"(?:[eE][-+\u2212]?[0-9]+)?(?:{_SPACE}(?:%|‰|{_CURRENCY}))?[-)]?"
    "|[-+\u2212]?(?:[iI]nf(?:inity)?|INF|∞)"
)
GROUPED: dict[Mark, str] = {
    "point": ".*[0-9](?:,|[^0-9.,eE])[0-9]{3}.*",
    "comma": r".*[0-9](?:\.|[^0-9.,eE])[0-9]{3}.*",
}
_NUMBER_LIKE = re.compile(NUMBER_LIKE)
_THOUSANDS = r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}"
_UNIT = f"(?P<unit>%|{_CURRENCY})"


def looks_like_number(cell: str) -> bool:
    return _NUMBER_LIKE.fullmatch(cell) is not None


class Numerals:
    """Distinct cells, each tried with a decimal point and with a decimal comma.

    `exact` marks cells that were numbers at the source: they have a point whatever the file uses.
    """

    def __init__(self, cells: Arrow, exact: Mask) -> None:
        self._exact = exact
        self._bare = cells
        self._values: dict[Mark, Floats] = {}
        self._units: Arrow | None = None
        plain = arrow.matches(cells, r"[+-]?[0-9]+(?:\.[0-9]+)?")
        if plain.all():  # compiling the full grammar takes longer than reading a short column
            whole = ~arrow.to_mask(pc.match_substring(cells, "."))
            grouped = ~whole if whole.all() else arrow.matches(cells, _THOUSANDS)
            self.like = self.readable = plain
            self.fits: dict[Mark, Mask] = {"point": plain, "comma": whole | grouped}
            self.ambiguous = grouped & ~exact
            return
        self.like = arrow.matches(cells, NUMBER_LIKE) | exact
        if self.like.any() and not arrow.matches(cells, "[-+0-9.,eE]*")[self.like].all():
            self._set_units_aside()
        self.fits = {mark: arrow.matches(self._bare, rule) for mark, rule in GRAMMAR.items()}
        self.readable = self.fits["point"] | self.fits["comma"]
        both = self.fits["point"] & self.fits["comma"] & ~exact
        self.ambiguous = both & arrow.matches(self._bare, ".*[.,].*") if both.any() else both

    def _set_units_aside(self) -> None:
        cells = arrow.replace(self._bare, "\u2212|^\u2013", "-")
        self._bare = arrow.replace(cells, f"^([+-]?)(?:{_CURRENCY}){_SPACE}([^%]*[0-9])$", r"\1\2")
        self._bare = arrow.replace(self._bare, f"([0-9]){_SPACE}(?:%|{_CURRENCY})$", r"\1")
        self._units = arrow.replace(cells, f"(?s)^.*?{_UNIT}.*$|^.*$", r"\1")

    def proves(self, mark: Mark) -> Mask:
        """Mark the cells that are numbers with this decimal mark and not with the other."""
        return self.fits[mark] & ~self.fits[OTHER_MARK[mark]] & ~self._exact

    def with_unit(self, unit: str) -> Mask:
        if self._units is None:
            return np.full(len(self.like), not unit)
        return arrow.among(self._units, [unit])

    def units_among(self, cells: Mask) -> list[str]:
        if self._units is None:
            return []
        return list(arrow.select(self._units, cells & self.like).unique().to_pylist())

    def spellings(self, mark: Mark, cells: Mask) -> list[str]:
        """Spell these cells plainly if they are numbers without a unit, and else as ""."""
        fits = self.like & self.fits[mark] & self.with_unit("") & cells
        plain = np.full(len(fits), "", object)
        if fits.any():
            plain[fits] = arrow.select(self._plain(mark), fits).to_pylist()
        return list(plain[cells])

    def _plain(self, mark: Mark) -> Arrow:
        """Return the cells with a decimal point and nothing between their digits."""
        group = "," if mark == "point" else "."
        cells = self._bare
        if self._units is not None or pc.any(pc.match_substring(cells, group)).as_py():
            cells = arrow.replace(cells, f"[{group}{_GAP}]", "")
        if mark == "comma":
            cells = pc.replace_substring(cells, ",", ".")
        return pc.if_else(arrow.from_numpy(self._exact), self._bare, cells)

    def values(self, mark: Mark) -> Floats:
        """Return the numbers as read with this mark, and NaN where a cell is no number."""
        if mark not in self._values:
            values = arrow.parse_floats(self._plain(mark), self.fits[mark] | self._exact)
            values[self.with_unit("%")] /= 100
            self._values[mark] = values
        return self._values[mark]
