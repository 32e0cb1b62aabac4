"""The blocks of a delimited file, gathered into columns."""

from collections.abc import Iterator, Sequence

from unpooled.data.blocks import Block, BlockParser, skip_lines
from unpooled.data.cells import Typed
from unpooled.data.intake import Intake
from unpooled.data.pieces import Strings
from unpooled.data.shortcuts import Shortcuts, as_floats, as_integers
from unpooled.data.source import Source
from unpooled.data.stored import Stored
from unpooled.errors import InputError


def collect(
    source: Source,
    parser: BlockParser,
    start: int,
    keys: Sequence[str],
    shortcuts: Shortcuts,
    intake: Intake,
) -> tuple[list[Stored], Stored]:
    """The columns from line `start` on, and the line of each row."""

    def blocks(floats: set[int]) -> Iterator[Block]:
        # Parsed, a block takes many times its size; but each column of each block costs time.
        size = 2**20 + 2**15 * parser.width if intake.streams else None
        return parser.parse(skip_lines(source.blocks(size), start - 1), start, floats)

    floats = {index for index, key in enumerate(keys) if key in shortcuts.floats}
    integers = {index for index, key in enumerate(keys) if key in shortcuts.integers}
    columns, lines = [intake.column() for _ in keys], intake.column()
    spoilt: set[int] = set()
    for block in blocks(floats):  # the parser sees the set shrink
        intake.reach(len(lines) + len(block.lines))
        lines.append(Typed(block.lines))
        for index, cells in enumerate(block.columns):
            if index in floats and (numbers := as_floats(cells, parser.mark)) is not None:
                columns[index].append(numbers)
            elif index in floats or index in spoilt:
                floats.discard(index)
                spoilt.add(index)
            else:
                whole = as_integers(cells) if index in integers else None
                columns[index].append(whole or Strings(cells))
                if whole is None and columns[index].has_writing:
                    integers.discard(index)
        del block
    if spoilt:
        # These turned out to hold more than plain numbers, and their text is gone by now.
        columns = [intake.column() if i in spoilt else kept for i, kept in enumerate(columns)]
        for block in blocks(set()):
            for index in spoilt:
                columns[index].append(Strings(block.columns[index]))
    if any(len(column) != len(lines) for column in columns):
        raise InputError(f"{source.name} changed while it was read. Try again.")
    return columns, lines
