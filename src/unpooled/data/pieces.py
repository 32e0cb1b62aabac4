"""Some rows of one column: how they lie on a shelf, and how pieces of different types unite."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from unpooled.data import arrays
from unpooled.data.arrays import Arrow, Mask
from unpooled.data.cells import Text, Typed
from unpooled.data.dates import iso
from unpooled.data.numerals import Mark
from unpooled.data.shelf import Shelf


class Strings(NamedTuple):
    """Text, cell by cell. `exact` marks the cells that were numbers at the source."""

    cells: Arrow
    exact: Mask | None = None

    @classmethod
    def of(cls, text: Text) -> "Strings":
        exact = text.exact[text.codes] if text.exact.any() else None
        return cls(text.values.take(arrays.from_numpy(text.codes)), exact)

    def take(self, rows: NDArray[np.intp]) -> "Strings":
        exact = None if self.exact is None else self.exact[rows]
        return Strings(self.cells.take(arrays.from_numpy(rows)), exact)


Piece: TypeAlias = Strings | Typed


class Form(NamedTuple):
    """A blank piece has no type: a writer gives any type to a column that it finds empty."""

    kind: Literal["text", "number", "date", "blank"]
    dtype: str = ""  # of the values, or of the offsets of text
    mark: Mark | None = None
    masked: bool = False  # a flag for each row comes first: `absent`, or `exact`


def size_of(piece: Piece) -> int:
    return len(piece) if isinstance(piece, Typed) else len(piece.cells)


def write(piece: Piece, shelf: Shelf) -> tuple[Form, int]:
    if isinstance(piece, Strings):
        offsets, data = arrays.to_bytes(piece.cells)
        if not len(data):
            return Form("blank"), 0
        flags = [] if piece.exact is None else [piece.exact]
        return Form("text", offsets.dtype.str, None, bool(flags)), shelf.put(*flags, offsets, data)
    if piece.mark is None and piece.take(slice(1)).blank()[0] and piece.blank().all():
        return Form("blank"), 0
    flags = [piece.absent] if piece.absent is not None and piece.absent.any() else []
    form = Form(piece.kind, piece.values.dtype.str, piece.mark, bool(flags))
    return form, shelf.put(*flags, piece.values)


def read(shelf: Shelf, form: Form, at: int, size: int, start: int, stop: int) -> Piece:
    """Rows `start` to `stop` of the piece of `size` rows that was written at `at`."""
    count = stop - start
    if form.kind == "blank":
        return Typed(np.zeros(count, np.uint8), np.ones(count, np.bool_))
    flags = shelf.get(at + start, np.bool_, count) if form.masked else None
    at += size * form.masked
    width = np.dtype(form.dtype).itemsize
    if form.kind != "text":
        return Typed(shelf.get(at + start * width, form.dtype, count), flags, form.kind, form.mark)
    offsets = shelf.get(at + start * width, form.dtype, count + 1).astype(np.int64)
    first, last = int(offsets[0]), int(offsets[-1])
    data = shelf.get(at + (size + 1) * width + first, np.uint8, last - first)
    return Strings(arrays.from_buffers(offsets - first, data), flags)


def joint_form(forms: Iterable[Form]) -> Form:
    """The type that holds the values of all these pieces. Text holds any."""
    filled = [form for form in forms if form.kind != "blank"]
    if len({form.kind for form in filled}) != 1 or filled[0].kind == "text":
        return Form("text")
    dtypes = [np.dtype(form.dtype) for form in filled]
    dtype = np.result_type(*dtypes)
    if dtype.kind == "f" and all(each.kind != "f" for each in dtypes):
        return Form("text")  # signed beside unsigned, which floats would round
    return Form(filled[0].kind, dtype.str, filled[0].mark)


def join_typed(pieces: Sequence[Piece], form: Form) -> Typed:
    typed = [piece for piece in pieces if isinstance(piece, Typed)]
    values = np.concatenate([piece.values for piece in typed], dtype=form.dtype, casting="unsafe")
    absent = None
    if any(piece.absent is not None for piece in typed):
        absent = np.concatenate([piece.blank() for piece in typed])
        if values.dtype.kind == "f":
            values[absent], absent = np.nan, None
    return Typed(values, absent, "date" if form.kind == "date" else "number", form.mark)


def join_text(pieces: Sequence[Piece], mixed: bool) -> Text:
    """`mixed` says that the column has written cells, which exact ones must not be taken for."""
    parts = [piece if isinstance(piece, Strings) else _spelt(piece) for piece in pieces]
    cells = pa.chunked_array([part.cells for part in parts], pa.large_string())
    if all(part.exact is None for part in parts):
        return Text(cells)
    exact = np.concatenate(
        [np.zeros(len(p.cells), np.bool_) if p.exact is None else p.exact for p in parts]
    )
    if mixed:  # a written 1.234 may be 1234, and equal cells are read alike
        padded = arrays.replace(cells, r"^(-?[1-9][0-9]{0,2}\.[0-9]{2})([0-9])$", r"\1\20")
        cells = pc.if_else(arrays.from_numpy(exact), padded, cells)
    return Text(cells, exact)


def _spelt(piece: Typed) -> Strings:
    values, blank = piece.values, piece.blank()
    if piece.kind == "date":
        days = values.tolist()
        return Strings(arrays.from_strings(["" if np.isnan(day) else iso(day) for day in days]))
    fractions = values.dtype.kind == "f"
    cells = arrays.from_numpy(values.astype(np.float64) if fractions else values)
    nothing = arrays.from_strings([""])[0]
    cells = pc.if_else(arrays.from_numpy(blank), nothing, cells.cast(pa.large_string()))
    return Strings(cells, np.isfinite(values) if fractions else None)
