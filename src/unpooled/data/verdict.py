"""What a whole column of text shows about how each of its cells is to be read."""

from functools import cached_property

from unpooled.data import arrays
from unpooled.data.arrays import Mask
from unpooled.data.cells import Text
from unpooled.data.conventions import MARKS, ORDERS, Conventions
from unpooled.data.dates import Order
from unpooled.data.missing import doubtful, has_signs
from unpooled.data.numerals import Mark


class Verdict:
    """Each question is settled when it is first asked."""

    def __init__(self, text: Text, conventions: Conventions) -> None:
        self.reading = conventions.reading
        self._text = text
        self._file = conventions
        declared = self.reading.missing_values
        self._filled = text.filled(declared)
        self.kind = text.kind(self._filled)
        unsure = doubtful(text, self.kind, self._filled) & ~text.declared(declared)
        self.doubtful: list[str] = arrays.select(text.values, unsure).to_pylist()
        if self.reading.na == "text" and self.doubtful:
            self._filled = self._filled | unsure
            self.kind = text.kind(self._filled)

    def settled(self) -> "Verdict":
        """Answer every question now, and let go of the cells."""
        _ = self.signs, self.mark, self.unit, self.mostly_with_unit, self.order
        del self._text, self._filled
        return self

    @cached_property
    def signs(self) -> bool:
        return has_signs(self._text)

    @cached_property
    def mark(self) -> Mark | None:
        numerals = self._text.numerals
        votes = {mark: self._weight(numerals.proves(mark)) for mark in MARKS}
        if any(votes.values()):
            return max(MARKS, key=votes.__getitem__)
        if not self._weight(numerals.ambiguous):
            return "point"
        return self._file.mark() or (None if self._file.may_use_commas else "point")

    @cached_property
    def unit(self) -> str:
        """The commonest currency or percent sign, if any cell has one."""
        numerals = self._text.numerals
        if numerals.units is None:
            return ""
        units = set(arrays.select(numerals.units, self._filled & numerals.like).to_pylist()) - {""}
        return str(
            max(sorted(units), key=lambda u: self._weight(numerals.with_unit(u)), default="")
        )

    @cached_property
    def mostly_with_unit(self) -> bool:
        with_unit = self._text.numerals.with_unit
        return self._weight(with_unit(self.unit)) >= self._weight(with_unit(""))

    @cached_property
    def order(self) -> Order | None:
        votes = {order: self._weight(self._text.dates.proves(order)) for order in ORDERS}
        if any(votes.values()):
            return max(ORDERS, key=votes.__getitem__)
        return self._file.order() if self._weight(self._text.dates.ambiguous) else "dmy"

    def _weight(self, cells: Mask) -> int:
        return int(self._text.counts[cells & self._filled].sum())
