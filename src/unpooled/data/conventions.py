"""What a whole file shows about how it writes numbers and dates."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from unpooled.data import arrays
from unpooled.data.arrays import Mask
from unpooled.data.cells import Cells, Kind, Text, Typed
from unpooled.data.dates import Order
from unpooled.data.numerals import Mark
from unpooled.data.reading import Reading
from unpooled.data.stored import Stored, holds_text
from unpooled.data.witness import Witness

MARKS: tuple[Mark, ...] = ("point", "comma")
ORDERS: tuple[Order, ...] = ("dmy", "mdy")


class Conventions:
    """Asked only by a column that cannot settle a question from its own cells."""

    def __init__(self, columns: Sequence[Cells | Stored], reading: Reading) -> None:
        self.reading = reading
        self._columns = columns
        self._witnesses: dict[Stored, Witness] = {}

    def witness(self, column: Stored) -> Text:
        if column not in self._witnesses:
            self._witnesses[column] = Witness(column, self.reading.missing_values)
        return self._witnesses[column].text()

    def mark(self) -> Mark | None:
        return next(iter(self._marks)) if len(self._marks) == 1 else self.reading.decimal

    def order(self) -> Order | None:
        return next(iter(self._orders)) if len(self._orders) == 1 else self.reading.date_order

    @cached_property
    def may_use_commas(self) -> bool:
        """Whether any number in the file has a comma that is, or could be, its decimal mark."""
        return "comma" in self._marks or any(
            (text.numerals.ambiguous & filled & arrays.matches(text.values, ".*,.*")).any()
            and not text.numerals.proves("point").any()
            for text, filled in self._of_kind("number")
        )

    @cached_property
    def _marks(self) -> set[Mark]:
        known = {cells.mark for cells in self._columns if isinstance(cells, Typed | Stored)}
        return {mark for mark in MARKS if mark in known} | {
            mark
            for text, filled in self._of_kind("number")
            for mark in MARKS
            if (text.numerals.proves(mark) & filled).any()
        }

    @cached_property
    def _orders(self) -> set[Order]:
        return {
            order
            for text, filled in self._of_kind("date")
            for order in ORDERS
            if (text.dates.proves(order) & filled).any()
        }

    def _of_kind(self, kind: Kind) -> Iterator[tuple[Text, Mask]]:
        for cells in filter(holds_text, self._columns):
            text = self.witness(cells) if isinstance(cells, Stored) else cells
            assert isinstance(text, Text)
            filled = text.filled(self.reading.missing_values)
            if text.kind(filled) == kind:
                yield text, filled
