"""One input file: its bytes, unpacked, and its text as blocks of whole UTF-8 lines."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from unpooled.arrays.storage import DiskStorage, Storage
from unpooled.errors import InputError
from unpooled.tables import limits
from unpooled.tables.compaction import Compactor
from unpooled.tables.options import Hints, ReadOptions
from unpooled.tables.spill import SpillFile
from unpooled.tables.table import Remarks
from unpooled.text import quoted

BLOCK_BYTES = 8 * 2**20

_COMPRESSIONS: dict[str, tuple[bytes, Callable[[BinaryIO], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9]1AY&SY", bz2.open),
    "xz": (rb"\xfd7zXZ\x00", lzma.open),
}
_BYTE_ORDER_MARKS = {
    "UTF-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "UTF-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "UTF-8": (codecs.BOM_UTF8,),
}
_DETECTED = {
    "utf-8": "UTF-8",
    "utf-16-le": "UTF-16-LE",
    "utf-16-be": "UTF-16-BE",
    "cp1252": "Windows-1252",
}
_SAMPLE_BYTES = 2**12
_NOT_PLAIN = re.compile(rb"[^\x01-\x7f]")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19]")
_ACCENTED_WORD = re.compile(rb"[A-Za-z]{0,20}[\x80-\xff][A-Za-z\x80-\xff]{0,20}")
_UTF8_LETTER = re.compile(rb"\xc3(?:(?<=[A-Za-z]\xc3)[\x80-\xbf]|[\x80-\xbf][a-z])")
_OTHER_SCRIPT = re.compile(rb"[\xa1-\xff]{4}")


class ReadJob(NamedTuple):
    """What all the files of one table share."""

    options: ReadOptions
    hints: Hints
    storage: Storage
    spill: SpillFile | None
    compactor: Compactor


def check_unpacked_size(name: str, unpacked: int, packed: int, limit: int) -> None:
    if unpacked > limit:
        raise InputError(f"{name} unpacks to over {limit // 2**30} GiB, the limit. Save it as CSV.")
    if unpacked > max(limits.RATIO_APPLIES_FROM_BYTES, limits.MAX_COMPRESSION_RATIO * packed):
        raise InputError(
            f"{name} unpacks to over {limits.MAX_COMPRESSION_RATIO} times its size, the limit. "
            "If it is a real table, save it as CSV without compression."
        )


class InputFile:
    """A file that can be read from its start more than once. `start` holds its first bytes."""

    def __init__(self, path: Path, name: str, job: ReadJob) -> None:
        self.name, self.job, self.options, self.hints = name, job, job.options, job.hints
        self.remarks = Remarks(name)
        self.path = path
        self._held = None if path.is_file() else _read_pipe(path, name, job.storage)
        with self._open() as stream:
            magic = stream.read(16)
        packed = (kind for kind, (start, _) in _COMPRESSIONS.items() if re.match(start, magic))
        self._compression = next(packed, None)
        if self._compression:
            self.remarks.note(f"compressed with {self._compression}")
        self.start = self.first_bytes(4096)
        marked = (name for name, marks in _BYTE_ORDER_MARKS.items() if self.start.startswith(marks))
        # None while the text has been plain ASCII, and nothing has named an encoding.
        self._encoding = next(marked, None) or _known_encoding(self.options.encoding)
        self._encoding = self._encoding or ("UTF-8" if self.hints.rowwise else None)
        self._warning = ""

    def binary(self) -> BinaryIO:
        """Open the unpacked bytes, for formats that are not read from front to back."""
        storage = self.job.storage
        if self._compression is None:
            return self._open()
        if not isinstance(storage, DiskStorage):
            return io.BytesIO(b"".join(self._chunks(BLOCK_BYTES)))
        file = storage.file()
        try:
            file.writelines(self._chunks(BLOCK_BYTES))
            file.seek(0)
        except OSError as error:
            raise storage.failure(error) from None
        return file

    def check_unstreamed(self, what: str, size: int | None = None) -> None:
        """Refuse a format that is read whole, unless it is too small to endanger the limit."""
        most = limits.MAX_UNSTREAMED_BYTES
        if self.job.spill and (size or len(self.first_bytes(most + 1))) > most:
            raise InputError(
                f"{self.name} is {what}, which --memory cannot stream, and is too large to read "
                "whole under a limit. Save it as CSV or Parquet, or leave out --memory."
            )

    def blocks(self, size: int | None = None) -> Generator[bytes, None, None]:
        """Yield the text as UTF-8. Every block, like every line, ends in a line feed."""
        rest = b""
        for chunk in self._utf8_chunks(min(size or BLOCK_BYTES, BLOCK_BYTES)):
            allowed = limits.MAX_LINE_BYTES - len(rest) + 1  # in which the open line must end
            if len(chunk) >= allowed and not re.search(rb"[\r\n]", rest[-1:] + chunk[:allowed]):
                size = limits.MAX_LINE_BYTES // 2**20
                raise InputError(f"{self.name} has a line of over {size} MiB, the limit.")
            # A final carriage return may be half of a line ending.
            if end := max(chunk.rfind(b"\n"), chunk.rfind(b"\r", 0, -1)) + 1:
                yield self._clean(rest + memoryview(chunk)[:end])
                rest = b""
            rest += chunk[end:]
        if rest := rest.rstrip(b"\x1a"):
            yield self._clean(rest + b"\n")

    def remark_on_encoding(self) -> None:
        """Note the encoding, or warn of it, once all the text has been read."""
        if self._warning:
            self.remarks.warn(self._warning)
        else:
            self.remarks.note(f"encoding {self._encoding or 'UTF-8'}")

    def _open(self) -> BinaryIO:
        return self.path.open("rb") if self._held is None else io.BytesIO(self._held)

    def first_bytes(self, size: int) -> bytes:
        with closing(self._chunks(size)) as chunks:
            return next(chunks, b"")

    def _chunks(self, size: int) -> Generator[bytes, None, None]:
        with self._open() as packed:
            if self._compression is None:
                yield from iter(lambda: packed.read(size), b"")
                return
            total = 0
            try:
                with _COMPRESSIONS[self._compression][1](packed) as stream:
                    while chunk := stream.read(size):
                        total += len(chunk)
                        limit = limits.MAX_DECOMPRESSED_BYTES
                        check_unpacked_size(self.name, total, packed.tell(), limit)
                        yield chunk
            except (OSError, EOFError, zlib.error, lzma.LZMAError):
                raise InputError(
                    f"{self.name} is a damaged or cut-off {self._compression} file. Copy it again."
                ) from None

    def _utf8_chunks(self, size: int) -> Iterator[bytes]:
        """Yield the file as UTF-8. The first chunk that is not plain ASCII shows its encoding."""
        chunks = self._chunks(size)
        for chunk in chunks:
            if self._encoding is None and chunk.isascii() and b"\0" not in chunk:
                yield chunk
                continue
            chunk += b"" if self._encoding else next(chunks, b"")  # which may complete a letter
            self._encoding = self._encoding or _detect_encoding(chunk)
            checked = map(self._check_letters, chain([chunk], chunks))
            try:
                yield from map(str.encode, codecs.iterdecode(checked, self._encoding))
            except UnicodeError:
                if self._encoding == "UTF-8":
                    self._refuse_binary(self.start)
                guessed = self._encoding == "Windows-1252" and not self.options.encoding
                raise (self._not_western() if guessed else self._undecodable()) from None

    def _check_letters(self, chunk: bytes) -> bytes:
        """Pass a chunk on, and say so if an encoding of single bytes was guessed or garbles it."""
        if str(self._encoding).upper().startswith("UTF") or chunk.isascii():
            return chunk
        if _UTF8_LETTER.search(chunk):
            if not self.options.encoding:  # parts in two encodings, so that neither is right
                self._encoding = "UTF-8"
                raise self._undecodable()
            self._warning = f"read as {self._encoding}, as --encoding says, but it looks like UTF-8"
        elif not (self.options.encoding or self._warning):
            words = _ACCENTED_WORD.findall(chunk)[:10_000]
            if any(map(_OTHER_SCRIPT.search, words)):
                raise self._not_western()
            self._warning = (
                f"not UTF-8, so read as Windows-1252; if {quoted(words[0].decode('cp1252'))} "
                "looks wrong, pass --encoding"
            )
        return chunk

    def _clean(self, block: bytes) -> bytes:
        """Drop byte-order marks, and end each line with a line feed."""
        self._refuse_binary(block)
        block = block.removeprefix(codecs.BOM_UTF8).removeprefix(codecs.BOM_UTF8)
        return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block

    def _refuse_binary(self, block: bytes) -> None:
        if b"\0" in block or (len(_CONTROL.findall(block[:1000])) > 10 and not self.hints.rowwise):
            line = self._line_with(_CONTROL.pattern.decode())
            raise InputError(
                f"{self.name}, line {line} holds NUL or other binary bytes. "
                "The formats read are delimited text, Excel, Parquet, SPSS, Stata, SAS, R and "
                "LIBSVM."
                + (" For UTF-16, pass --encoding utf-16-le." if self.hints.rowwise else "")
            )

    def _not_western(self) -> InputError:
        return InputError(
            f"{self.name} is neither UTF-8 nor, it seems, Windows-1252. Save it as UTF-8, or pass "
            "--encoding, such as cp1250 (Central European), cp1251 (Cyrillic) or mac-roman."
        )

    def _undecodable(self) -> InputError:
        line = self._line_with("\ufffd")
        return InputError(
            f"{self.name}, line {line} is not valid {self._encoding}. Save the whole file as "
            "UTF-8, or pass its real encoding, such as --encoding cp1252 for Western Windows."
        )

    def _line_with(self, pattern: str) -> int:
        decoder = codecs.getincrementaldecoder(self._encoding or "UTF-8")("replace")
        line = 1
        with suppress(UnicodeError):
            for chunk in self._chunks(BLOCK_BYTES):
                before, *after = re.split(pattern, decoder.decode(chunk), maxsplit=1)
                line += before.count("\n") or before.count("\r")
                if after:
                    break
        return line


def _read_pipe(path: Path, name: str, storage: Storage) -> bytes:
    """Take in all of a pipe, since it can be read only once."""
    held = io.BytesIO()
    with path.open("rb") as stream:
        while chunk := stream.read(BLOCK_BYTES):
            held.write(chunk)
            if storage.limit is not None and held.tell() > limits.MAX_UNSTREAMED_BYTES:
                raise InputError(
                    f"{name} is a pipe, too long for --memory. Save it to a file first."
                )
            if held.tell() > limits.MAX_DECOMPRESSED_BYTES or not chunk.strip(b"\0"):
                raise InputError(f"{name} does not end like a table. Save it to a file first.")
    return held.getvalue()


def _detect_encoding(chunk: bytes) -> str:
    """Name the encoding from the part of a chunk where it stops being plain ASCII."""
    import chardet  # loading it takes longer than reading most files

    first = next(_NOT_PLAIN.finditer(chunk)).start()
    sample = chunk[first - first % _SAMPLE_BYTES :][: 2 * _SAMPLE_BYTES]
    found = chardet.detect(sample, include_encodings=_DETECTED, compat_names=False)
    return _DETECTED.get(found["encoding"] or "", "UTF-8")


def _known_encoding(name: str | None) -> str | None:
    if name is None:
        return None
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise InputError(
            f"--encoding {quoted(name)} is not known. Try utf-8, utf-16, cp1252 or latin-1."
        ) from None
    return "UTF-8" if codecs.lookup(name).name in ("utf-8", "utf-8-sig") else name
