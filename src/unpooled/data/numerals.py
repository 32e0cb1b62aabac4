"""The ways in which people write numbers, applied to all the distinct cells of a column at once."""

import re
from typing import Literal, TypeAlias

import numpy as np
import pyarrow.compute as pc

from unpooled.data import arrays
from unpooled.data.arrays import Arrow, Floats, Mask

Mark: TypeAlias = Literal["point", "comma"]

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
LEADING_ZERO = "0[0-9]+"
_NUMBER_LIKE = re.compile(NUMBER_LIKE)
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
        self.units: Arrow | None = None
        whole = arrays.matches(cells, "[+-]?[0-9]+")
        if whole.all():
            self.like = whole
            self.fits: dict[Mark, Mask] = {"point": whole, "comma": whole}
            self.ambiguous = ~whole
            return
        self.like = arrays.matches(cells, NUMBER_LIKE) | exact
        if not arrays.matches(cells, "[-+0-9.,eE]*")[self.like].all():
            self._set_units_aside()
        self.fits = {mark: arrays.matches(self._bare, rule) for mark, rule in GRAMMAR.items()}
        marked = arrays.matches(self._bare, ".*[.,].*")
        self.ambiguous = self.fits["point"] & self.fits["comma"] & marked & ~exact

    def _set_units_aside(self) -> None:
        cells = arrays.replace(self._bare, "\u2212|^\u2013", "-")
        self._bare = arrays.replace(cells, f"^([+-]?)(?:{_CURRENCY}){_SPACE}([^%]*[0-9])$", r"\1\2")
        self._bare = arrays.replace(self._bare, f"([0-9]){_SPACE}(?:%|{_CURRENCY})$", r"\1")
        self.units = arrays.replace(cells, f"(?s)^.*?{_UNIT}.*$|^.*$", r"\1")

    def proves(self, mark: Mark) -> Mask:
        """The cells that are numbers with this decimal mark and not with the other."""
        other: Mark = "comma" if mark == "point" else "point"
        return self.fits[mark] & ~self.fits[other] & ~self._exact

    def with_unit(self, unit: str) -> Mask:
        if self.units is None:
            return np.full(len(self.like), not unit)
        return arrays.among(self.units, [unit])

    def plain(self, mark: Mark) -> Arrow:
        """The cells with a decimal point and nothing between their digits."""
        group = "," if mark == "point" else "."
        cells = self._bare
        if self.units is not None or pc.any(pc.match_substring(cells, group)).as_py():
            cells = arrays.replace(cells, f"[{group}{_GAP}]", "")
        if mark == "comma":
            cells = pc.replace_substring(cells, ",", ".")
        return pc.if_else(arrays.from_numpy(self._exact), self._bare, cells)

    def values(self, mark: Mark) -> Floats:
        """NaN where a cell is no number."""
        values = arrays.parse_floats(self.plain(mark), self.fits[mark] | self._exact)
        values[self.with_unit("%")] /= 100
        return values
