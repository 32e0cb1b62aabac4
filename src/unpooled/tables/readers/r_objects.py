"""R's serialisation format, in which .rds and .rda files are saved. Nothing is evaluated.

Vectors, lists and attributes are kept. All else that a workspace may hold, such as functions and
environments, is passed over. Objects are counted before they are made, so a small file that claims
millions of them is refused at once.
"""

import codecs
import io
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unpooled.tables.arrow import Floats

# R's numbers for the types of object.
SYMBOL, PAIRLIST, ENVIRONMENT, CHARACTERS, LOGICAL, INTEGER = 1, 2, 4, 9, 10, 13
DOUBLE, COMPLEX, STRINGS, LIST, EXPRESSION, BYTECODE = 14, 15, 16, 19, 20, 21
POINTER, WEAK_REFERENCE, RAW, S4, ALTREP, REFERENCE = 22, 23, 24, 25, 238, 255
_PAIRS = (PAIRLIST, 3, 5, 6, 17)  # and closures, promises, calls and dots
_PRIMITIVES = (7, 8)
_CONSTANTS = (241, 242, 250, 251, 252, 253, 254)  # NULL, the global environment and the like
_NAMED_ENVIRONMENTS = (247, 248, 249)
# Within bytecode: calls with attributes, the use and the definition of a repeated call, any call.
_ATTRIBUTED_CALLS, _REPEAT, _DEFINITION = (239, 240), 243, 244
_CALLS = (PAIRLIST, 6, *_ATTRIBUTED_CALLS, _DEFINITION)

_HAS_ATTRIBUTES, _HAS_TAG, _LATIN1, _UTF8 = 1 << 9, 1 << 10, 1 << 14, 1 << 15
_INTEGER_NA = -(2**31)
_OBJECT_COST = 4  # in strings, which take less time and memory


@dataclass(slots=True)
class RObject:
    """A vector with its values, a list with its items, or an object that was passed over."""

    type: int
    values: Any = ()
    attributes: dict[str, "RObject"] = field(default_factory=dict)

    def strings(self) -> list[str]:
        """Return a vector as text, in which NA is empty."""
        if not isinstance(self.values, list):
            return ["" if value != value else f"{value:.15g}" for value in self.numbers().tolist()]
        if any(isinstance(text, bytes) for text in self.values):
            raise UnicodeError
        return self.values

    def numbers(self) -> Floats:
        """Return a vector as floats. R's NA is a signalling NaN, and becomes a quiet one."""
        if isinstance(values := self.values, range):
            return np.arange(values.start, values.stop, values.step, dtype=np.float64)
        absent = values == _INTEGER_NA if values.dtype.kind == "i" else np.isnan(values)
        return np.where(absent, np.nan, values)

    def texts_of(self, attribute: str) -> list[str]:
        return self.attributes[attribute].strings() if attribute in self.attributes else []


_PASSED_OVER = RObject(0)


class _Binary:
    def __init__(self, stream: io.BytesIO, order: str) -> None:
        self._stream, self._order = stream, order

    def integer(self) -> int:
        return int.from_bytes(self.text(4), "big" if self._order == ">" else "little", signed=True)

    def text(self, length: int) -> bytes:
        if len(found := self._stream.read(length)) != length:
            raise ValueError("the file ends too soon")
        return found

    def array(self, kind: str, length: int) -> NDArray[Any]:
        stored = np.dtype(self._order + kind)
        return np.frombuffer(self.text(length * stored.itemsize), stored).astype(kind)


class _Ascii:
    """The form that `ascii = TRUE` writes, with one value a line."""

    def __init__(self, stream: io.BytesIO) -> None:
        self._stream = stream

    def integer(self) -> int:
        return _INTEGER_NA if (line := self._line()) == "NA" else int(line)

    def text(self, length: int) -> bytes:
        return codecs.decode(self._line().replace("\\?", "?"), "unicode_escape").encode("latin-1")

    def array(self, kind: str, length: int) -> NDArray[Any]:
        read = {"i4": self.integer, "f8": self._double, "u1": self._byte}[kind]
        return np.fromiter((read() for _ in range(length)), kind)

    def _byte(self) -> int:
        return int(self._line(), 16)

    def _double(self) -> float:
        line = self._line()
        return np.nan if line == "NA" else float.fromhex(line) if "x" in line else float(line)

    def _line(self) -> str:
        return self._stream.readline().strip().decode("ascii")


def parse(data: bytes, encoding: str | None, count: Callable[[int], None]) -> RObject:
    """Return the object in a file. `count` hears of strings and objects before they are made."""
    stream = io.BytesIO(data)
    if data.startswith(b"RD"):
        stream.readline()
    form = stream.readline().strip()
    source = _Ascii(stream) if form == b"A" else _Binary(stream, ">" if form == b"X" else "<")
    version, *_ = (source.integer() for _ in range(3))
    native = source.text(source.integer()).decode() if version == 3 else ""
    encoding = encoding or native.replace("ANSI_X3.4-1968", "") or "UTF-8"
    found = _Parser(source, encoding, count).item()
    if stream.read(1):
        raise ValueError("the file goes on after its object")
    return found


class _Parser:
    def __init__(
        self, source: _Binary | _Ascii, encoding: str, count: Callable[[int], None]
    ) -> None:
        self._source, self._encoding, self._count = source, encoding, count
        self._references: list[RObject] = []

    def item(self, flags: int | None = None) -> RObject:
        flags = self._source.integer() if flags is None else flags
        kind = flags & 255
        if kind in _CONSTANTS:
            return _PASSED_OVER
        if kind == REFERENCE:
            return self._references[(flags >> 8 or self._source.integer()) - 1]
        if kind == SYMBOL:
            self._references.append(RObject(SYMBOL, [self._string()]))
            return self._references[-1]
        if kind in _PAIRS:
            return self._pairs(flags)
        if kind == ALTREP:
            return self._compact_vector()
        if kind == ENVIRONMENT or kind in _NAMED_ENVIRONMENTS:
            self._references.append(_PASSED_OVER)
            self._source.integer()
            self._items(4 if kind == ENVIRONMENT else self._length())
            return _PASSED_OVER
        values = self._values(kind)
        return RObject(kind, values, self._attributes() if flags & _HAS_ATTRIBUTES else {})

    def _values(self, kind: int) -> Any:
        if kind in (LOGICAL, INTEGER):
            return self._source.array("i4", self._length())
        if kind in (DOUBLE, COMPLEX):
            return self._source.array("f8", self._length() * (2 if kind == COMPLEX else 1))
        if kind == RAW:
            return self._source.array("u1", self._length())
        if kind == STRINGS:
            self._count(length := self._length())
            return [self._string() for _ in range(length)]
        if kind in (LIST, EXPRESSION):
            return self._items(self._length())
        if kind in (CHARACTERS, *_PRIMITIVES):
            self._source.text(self._length())
        elif kind == BYTECODE:
            self._source.integer()
            self._pass_bytecode()
        elif kind in (POINTER, WEAK_REFERENCE):
            self._references.append(_PASSED_OVER)
            self._items(2 if kind == POINTER else 0)
        elif kind != S4:
            raise ValueError("an object is of no known type")
        return ()

    def _length(self) -> int:
        if (length := self._source.integer()) < 0:
            raise ValueError("a vector has over 2**31 values, or is damaged")
        return length

    def _items(self, length: int) -> list[RObject]:
        self._count(_OBJECT_COST * length)
        return [self.item() for _ in range(length)]

    def _string(self) -> str | bytes:
        """Leave what cannot be decoded as bytes, which matter only if they are used."""
        flags, length = self._source.integer(), self._source.integer()
        if flags & 255 != CHARACTERS:
            raise ValueError("a string was expected")
        text = b"" if length == -1 else self._source.text(length)
        # R itself reads what is marked as Latin-1 as Windows-1252.
        encoding = "UTF-8" if flags & _UTF8 else "cp1252" if flags & _LATIN1 else self._encoding
        try:
            return text.decode(encoding)
        except UnicodeError:
            return text

    def _pairs(self, flags: int) -> RObject:
        """Read a linked list into a list with names. A loop, since a workspace is one such list."""
        kind, names, items = flags & 255, [], []
        while flags & 255 in _PAIRS:
            self._count(_OBJECT_COST)
            if flags & _HAS_ATTRIBUTES:
                self.item()
            tag = self.item() if flags & _HAS_TAG else _PASSED_OVER
            names.append(tag.values[0] if tag.type == SYMBOL else "")
            items.append(self.item())
            flags = self._source.integer()
        self.item(flags)
        return RObject(kind, items, {"names": RObject(STRINGS, names)})

    def _attributes(self) -> dict[str, RObject]:
        pairs = self.item()
        names = pairs.attributes.get("names", _PASSED_OVER).values
        return dict(zip(names, pairs.values, strict=True))

    def _compact_vector(self) -> RObject:
        """Read one of R's alternative representations, in which 1:1e9 is three numbers."""
        name, state, attributes = self.item().values[0].values[0], self.item(), self._attributes()
        if name in ("compact_intseq", "compact_realseq"):
            length, start, step = map(int, state.values)
            kind = INTEGER if name == "compact_intseq" else DOUBLE
            return RObject(kind, range(start, start + length * step, step), attributes)
        if name == "deferred_string":
            self._count(len(state.values[0].values))
            return RObject(STRINGS, state.values[0].values, attributes)
        if name.startswith("wrap_"):
            return RObject(state.values[0].type, state.values[0].values, attributes)
        return _PASSED_OVER

    def _pass_bytecode(self) -> None:
        self.item()
        self._count(constants := self._length())
        for _ in range(constants):
            if (kind := self._source.integer()) == BYTECODE:
                self._pass_bytecode()
            else:
                self._pass_constant(kind)

    def _pass_constant(self, kind: int) -> None:
        while kind in _CALLS:
            self._count(1)
            if kind == _DEFINITION:
                _, kind = self._source.integer(), self._source.integer()
            self._items(2 if kind in _ATTRIBUTED_CALLS else 1)
            self._pass_constant(self._source.integer())
            kind = self._source.integer()
        if kind == _REPEAT:
            self._source.integer()
        else:
            self.item()
