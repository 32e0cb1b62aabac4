"""LIBSVM files: a label, then `index:value` for each cell that is not zero."""

import re
from contextlib import closing
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from unpooled.errors import InputError
from unpooled.tables import arrow, limits
from unpooled.tables.arrow import Arrow, Floats
from unpooled.tables.cells import Cells
from unpooled.tables.column import make_column
from unpooled.tables.file import InputFile
from unpooled.tables.inference import TableFormat
from unpooled.tables.locations import FileRows, RowLocations
from unpooled.tables.options import ReadOptions
from unpooled.tables.table import Matrix
from unpooled.text import quoted

NAME = "LIBSVM"
IN_FOLDERS = False

_NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_PAIR = f"[0-9]+:{_NUMBER}"
_LINE = f"(?:{_NUMBER}|{_PAIR})(?:[ \t]+{_PAIR})*"
_COMMENT = re.compile(rb"#[^\n]*")
_OPENING = re.compile(rb"(?:[-+0-9][-+0-9.,eE]*[ \t]+)?(?:qid|[0-9]+):[^\s,;:]+(?:\s+\S+:\S+)*")


class _Rows(NamedTuple):
    lines: NDArray[np.int64]
    labels: Arrow  # "" where a line has none
    counts: NDArray[np.int64]
    indices: NDArray[np.int32]
    values: Floats


def recognises(file: InputFile) -> bool:
    """Say whether the first line that holds more than a label holds `index:value` pairs."""
    # A label and a time of day look like LIBSVM, so the options for a header have the last word.
    options, hints = file.options, file.hints
    if options.header_line or options.separator is not None or (hints.rowwise and hints.columns):
        return False
    with closing(file.blocks(2**20)) as blocks:
        block = next(blocks, b"")
    for line in _COMMENT.sub(b"", block[: 2**20]).split(b"\n", 1000)[:1000]:
        words = line.split()
        if words and not (len(words) == 1 and re.fullmatch(_NUMBER.encode(), words[0])):
            return _OPENING.fullmatch(b" ".join(words[:3])) is not None
    return False


def read(file: InputFile) -> Matrix:
    from scipy.sparse import csr_array

    file.check_unstreamed(NAME)
    remarks, rowwise = file.remarks, file.hints.rowwise
    parts, line = [], 1
    for block in file.blocks():
        parts.append(_parse(block, line, file.name))
        line += block.count(b"\n")
    lines = np.concatenate([part.lines for part in parts])
    indices = np.concatenate([part.indices for part in parts])
    values = np.concatenate([part.values for part in parts])
    starts = np.concatenate([[0], *(part.counts for part in parts)]).cumsum()
    labels = Cells.of(pa.chunked_array([part.labels for part in parts], pa.large_string()))
    del parts

    if len(indices) < 2**31:
        starts = starts.astype(np.int32)
    shape = (len(lines), int(indices.max(initial=0)) + 1)
    matrix = csr_array((values, indices, starts), shape=shape)
    matrix.sort_indices()
    if not matrix.has_canonical_format:
        line_of = np.repeat(lines, np.diff(matrix.indptr))
        at = int(((np.diff(matrix.indices) == 0) & (np.diff(line_of) == 0)).argmax())
        place = f"{file.name}, line {line_of[at]}"
        raise InputError(f"{place}: index {matrix.indices[at]} occurs twice. Keep one.")
    matrix.eliminate_zeros()

    unlabelled = labels.blank()
    if unlabelled.any() and not unlabelled.all() and not rowwise:
        raise InputError(
            f"{file.name}, line {lines[unlabelled.argmax()]} has no label, unlike other lines. "
            "Put the label first."
        )
    rows = RowLocations([FileRows("line", Cells.of(arrow.from_numpy(lines)))])
    formats = TableFormat([], ReadOptions(decimal="point"))
    label = make_column("label", file.name, rows, labels, formats)
    remarks.note(f"LIBSVM, highest index {shape[1] - 1}")
    if file.options.missing_values:
        remarks.warn("--missing-values does not apply to LIBSVM files")
    kept = None if unlabelled.all() and not rowwise else label
    return Matrix(file.name, matrix, kept, True, lines, remarks.notes, remarks.warnings)


def _parse(block: bytes, first_line: int, source: str) -> _Rows:
    if b"#" in block:
        block = _COMMENT.sub(b"", block)
    texts = arrow.trim(pc.split_pattern(arrow.from_strings([block]), "\n").flatten())
    filled = arrow.lengths(texts) > 0
    texts, lines = arrow.select(texts, filled), np.flatnonzero(filled) + first_line
    if not (valid := arrow.matches(texts, _LINE)).all():
        row = int(valid.argmin())
        raise _malformed(texts[row].as_py(), f"{source}, line {lines[row]}")

    words = pc.ascii_split_whitespace(pc.replace_substring(texts, ":", " "))
    sizes = arrow.to_numpy(pc.list_value_length(words).cast(pa.int64()), np.int64)
    words = words.flatten()
    labelled = sizes % 2 == 1
    firsts = np.cumsum(sizes) - sizes
    nothing = arrow.from_strings([""])[0]
    labels = pc.if_else(arrow.from_numpy(labelled), words.take(arrow.from_numpy(firsts)), nothing)
    pairs = np.delete(arrow.to_numpy(words.cast(pa.float64()), np.float64), firsts[labelled])
    indices, values, counts = pairs[0::2], pairs[1::2], sizes // 2
    most = limits.MAX_LIBSVM_INDEX
    for bad, problem in (
        (indices > most, f"an index is over {most:,}, the limit"),
        (np.isinf(values), "a value is not finite"),
    ):
        if bad.any():
            row = int(np.searchsorted(np.cumsum(counts), bad.argmax(), side="right"))
            raise InputError(f"{source}, line {lines[row]}: {problem}. Correct it.")
    return _Rows(lines.astype(np.int64), labels, counts, indices.astype(np.int32), values.copy())


def _malformed(line: str, place: str) -> InputError:
    first, *others = re.split("[ \t]+", line)
    if not re.fullmatch(f"{_NUMBER}|{_PAIR}", first):
        return InputError(f"{place}: {quoted(first)} is not a LIBSVM label, which is one number.")
    word = next((word for word in others if not re.fullmatch(_PAIR, word)), line)
    return InputError(f"{place}: {quoted(word)} is not of the form index:number. Correct it.")
