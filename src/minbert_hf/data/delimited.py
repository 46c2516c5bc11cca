"""CSV, TSV and plain lines. The content decides the delimiter, the header's place and what a quote means."""

import csv
import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import islice
from typing import TextIO

from minbert_hf.data.columns import HeaderNames
from minbert_hf.data.table import Record, Table, note_title, width_of, without_blank_rows
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.tokenization import MAX_CHARACTERS

logger = logging.getLogger(__name__)

DELIMITERS = "\t;,|"
NO_DELIMITER = "\x1f"
HEADER_SEARCH_LINES = 30

Opener = Callable[[], AbstractContextManager[TextIO]]


@dataclass(frozen=True)
class Layout:
    delimiter: str
    header_line: int  # counted from 1
    columns: list[str]
    spaced: bool = False  # a space follows each delimiter
    quoted: bool = True  # false: quotes are text, as in MRPC and GLUE


def read_delimited(name: str, open_text: Opener, names: HeaderNames, may_be_lines: bool) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_CHARACTERS))
    with open_text() as file:
        head = [line.rstrip("\r\n") for line in islice(file, HEADER_SEARCH_LINES)]
    if not head:
        return Table(name, [], list)
    layout = _known_header(head, names, may_be_lines) or _unknown_header(head, may_be_lines)
    if layout is None:
        return _plain_lines(name, open_text)
    note_title(name, (_cells(line, layout.delimiter) for line in head[: layout.header_line - 1]), layout.header_line)
    if may_be_lines and len(layout.columns) == 1:
        logger.warning("%s: the first line, %r, is taken as a header.", name, layout.columns[0])
    chosen = _with_quoting(name, open_text, layout)
    return Table(name, chosen.columns, lambda: _records(name, open_text, chosen))


def _plain_lines(name: str, open_text: Opener) -> Table:
    def records() -> Iterator[Record]:
        with open_text() as file:
            lines = ([line.rstrip("\r\n")] if line.strip() else [] for line in file)
            yield from without_blank_rows(enumerate(lines, start=1), width=1)

    return Table(name, ["text"], records)


def _cells(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line[:MAX_CHARACTERS]], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells[: width_of(cells)]]


def _known_header(head: list[str], names: HeaderNames, may_be_lines: bool) -> Layout | None:
    """The first line with the most usual names, below nothing but shorter lines."""
    best, best_rank = None, (0, 0)
    for delimiter in DELIMITERS:
        widest_above = 0
        for number, line in enumerate(head, start=1):
            cells = _cells(line, delimiter)
            matches = names.matches(cells)
            # A title may hold a comma by chance, but a row of data never displaces a header.
            below_title = len(cells) > widest_above or (matches > 1 and best_rank[1] < 2)
            stray_word = len(cells) == 1 and (number > 1 or not cells[0][-1].isalnum())
            in_prose = may_be_lines and matches == 1 and (f"{delimiter} " in line or stray_word)
            if matches and below_title and not in_prose and (matches, len(cells)) > best_rank:
                # A lone name has no delimiter, unless the spreadsheet padded it with empty cells.
                best = Layout(delimiter if delimiter in line else NO_DELIMITER, number, cells, f"{delimiter} " in line)
                best_rank = (matches, len(cells))
            widest_above = max(widest_above, len(cells))
    return best


def _unknown_header(head: list[str], may_be_lines: bool) -> Layout | None:
    """The first widest line, so that a message can list its columns; or None for what looks like plain lines."""
    lines = [(number, line) for number, line in enumerate(head, start=1) if line.strip()]
    if not lines:
        return None
    for delimiter in DELIMITERS:
        widths = [len(_cells(line, delimiter)) for _, line in lines]
        usual = max(widths, key=widths.count)
        number, line = lines[widths.index(usual)]
        is_prose = len(lines) < 2 or len(set(widths)) > 1 or f"{delimiter} " in line
        if usual > 1 and not (may_be_lines and is_prose):
            return Layout(delimiter, number, _cells(line, delimiter))
    return None if may_be_lines else Layout(NO_DELIMITER, lines[0][0], [lines[0][1].strip()])


def _with_quoting(name: str, open_text: Opener, layout: Layout) -> Layout:
    """Read the whole file as quoted CSV, and if that fails or joins lines, with quotes as text."""

    def count_rows(layout: Layout) -> int | MalformedRow:
        try:
            return sum(1 for _ in _records(name, open_text, layout))
        except MalformedRow as error:
            return error

    bare = replace(layout, quoted=False)
    as_quoted = count_rows(layout)
    if isinstance(as_quoted, int) and layout.delimiter != "\t":
        return layout
    as_bare = count_rows(bare)
    # If every line is a whole row of tab-separated cells, two stray quotes have joined lines by accident.
    if isinstance(as_quoted, int):
        return bare if isinstance(as_bare, int) and as_bare > as_quoted else layout
    if isinstance(as_bare, int):
        return bare
    raise max(as_quoted, as_bare, key=lambda error: error.line)


class MalformedRow(MinBertError):
    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


def _records(name: str, open_text: Opener, layout: Layout) -> Iterator[Record]:
    width = len(layout.columns)
    for number, cells in without_blank_rows(_split_lines(name, open_text, layout), width):
        if len(cells) != width and (len(cells) < width or width_of(cells) > width):
            raise MalformedRow(
                f"{name}, line {number}: the row has {len(cells)} cells, but the header has {width}. "
                "A text that holds the delimiter or a line break needs quotes around it.",
                number,
            )
        yield number, cells[:width]


def _split_lines(name: str, open_text: Opener, layout: Layout) -> Iterator[Record]:
    with open_text() as file:
        reader = csv.reader(
            islice(file, layout.header_line, None),
            delimiter=layout.delimiter,
            quoting=csv.QUOTE_MINIMAL if layout.quoted else csv.QUOTE_NONE,
            skipinitialspace=layout.spaced,
            strict=True,
        )
        number = layout.header_line + 1
        try:
            for cells in reader:
                yield number, cells
                number = layout.header_line + reader.line_num + 1
        except csv.Error as error:
            too_long = f"a text is over the limit of {MAX_CHARACTERS:,} characters, or a quote is never closed"
            problem = too_long if "field limit" in str(error) else "a quoted text is not closed where its cell ends"
            raise MalformedRow(f"{name}, line {number}: {problem}.", number) from None
