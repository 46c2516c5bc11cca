"""CSV, TSV and plain lines."""

import csv
import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import islice

from minbert_hf.model.errors import MinBertError
from minbert_hf.model.texts import MAX_CHARACTERS
from minbert_hf.tables.columns import HeaderNames, answer_columns
from minbert_hf.tables.layout import TAB, FirstLines, Layout, cells_of
from minbert_hf.tables.table import (
    HEADER_SEARCH_LINES,
    Record,
    Table,
    note_title,
    numbered_columns,
    width_of,
    without_blank_rows,
)
from minbert_hf.tables.text import TextFile
from minbert_hf.tables.writers import without_apostrophe

logger = logging.getLogger(__name__)

ESCAPES_A_QUOTE = re.compile(r'"[^"]*(""[^"]*)+"')  # "He said ""no""."
QUOTES_A_PART = re.compile(r'"[^"]+"[^"].*')  # "Best" film ever


class MalformedRow(MinBertError):
    """A row that cannot be read under the layout that is being tried."""


def read_delimited(file: TextFile, names: HeaderNames | None, may_be_plain: bool) -> Table:
    """Read a table from `file`, or plain lines if it `may_be_plain`. Without the header's `names`, it has no header."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_CHARACTERS))
    head = [line.rstrip("\r\n")[:MAX_CHARACTERS] for line in islice(file.lines(), HEADER_SEARCH_LINES)]
    if not head:
        return Table(file.name, [], list)
    first_lines = FirstLines(file.name, head, may_be_plain)
    layout = first_lines.with_header(names) if names else first_lines.without_header()
    if layout is None:
        return Table(file.name, ["text"] if names else numbered_columns(1), lambda: _plain_lines(file))
    if names:
        above = [cells_of(line, layout.delimiter) for line in head[: layout.header_line - 1]]
        note_title(file.name, above, layout.header_line)
    if may_be_plain and len(layout.columns) == 1:
        logger.warning("%s: the first line, %r, is taken as a header.", file.name, layout.columns[0])
    if answer_columns(layout.columns):
        records = partial(_records_of_our_output, file, layout)
        return Table(file.name, layout.columns, records, header_number=layout.header_line)
    chosen = cache(partial(_with_quoting, file, layout))  # it reads the whole file, which a cached table never needs
    return Table(file.name, layout.columns, lambda: _records(file, chosen()), header_number=layout.header_line)


def _plain_lines(file: TextFile) -> Iterator[Record]:
    rows = ([line.rstrip("\r\n")] if line.strip() else [] for line in file.lines())
    return without_blank_rows(enumerate(rows, start=1), width=1)


def _with_quoting(file: TextFile, quoted: Layout) -> Layout:
    """Quotes follow CSV rules. They are text only where those rules fail, and nothing in the file relies on them."""
    bare = replace(quoted, quoted=False)
    try:
        quoted_rows = sum(1 for _ in _records(file, quoted))
    except MalformedRow:
        if _count_bare_rows(file, bare) is None:
            raise
        return bare
    # If every line is a whole row of tab-separated cells, two stray quotes have joined lines by accident.
    if quoted.delimiter == TAB and (_count_bare_rows(file, bare) or 0) > quoted_rows:
        return bare
    return quoted


def _count_bare_rows(file: TextFile, bare: Layout) -> int | None:
    """The number of rows if quotes are text; None if they cannot be."""
    count = 0
    last_cell = ""
    try:
        for _, cells in _records(file, bare):
            if any(_relies_on_quoting(cell.strip(), bare) for cell in cells if '"' in cell):
                return None
            count += 1
            last_cell = cells[-1]
    except MalformedRow:
        return None
    is_cut_off = last_cell.startswith('"') and last_cell.count('"') % 2 and not _ends_with_line_break(file)
    return None if is_cut_off else count


def _relies_on_quoting(cell: str, layout: Layout) -> bool:
    if layout.delimiter == TAB:  # such files seldom need quoting, and sets like GLUE have quotes of every kind as text
        return bool(ESCAPES_A_QUOTE.fullmatch(cell))
    return cell.startswith('"') and not QUOTES_A_PART.fullmatch(cell)


def _ends_with_line_break(file: TextFile) -> bool:
    return all(line.endswith(("\n", "\r")) for line in file.lines())


def _records(file: TextFile, layout: Layout) -> Iterator[Record]:
    width = len(layout.columns)
    for number, cells in without_blank_rows(_split_lines(file, layout), width):
        if len(cells) < width or (len(cells) > width and width_of(cells) > width):
            expected = "the header has" if layout.header_line else "the others have"
            advice = "A text that holds the delimiter or a line break needs quotes around it."
            raise MalformedRow(
                f"{file.name}, line {number}: the row has {len(cells)} cells, but {expected} {width}. {advice}"
            )
        yield number, cells[:width]


def _records_of_our_output(file: TextFile, layout: Layout) -> Iterator[Record]:
    """`predict` has put an apostrophe before each cell that looks like a formula."""
    for number, cells in _records(file, layout):
        yield number, [without_apostrophe(cell) for cell in cells]


def _split_lines(file: TextFile, layout: Layout) -> Iterator[Record]:
    reader = csv.reader(
        islice(file.lines(), layout.header_line, None),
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
        raise MalformedRow(f"{file.name}, line {number}: {_explained(error)}") from None


def _explained(error: csv.Error) -> str:
    if "field limit" in str(error):
        return f"a text is over the limit of {MAX_CHARACTERS:,} characters, or a quote is never closed."
    if "end of data" in str(error):
        return "a quoted text is not closed, so the file ends inside a quote. Was it cut off?"
    return 'a quoted text is not closed where its cell ends. Put quotes around the whole cell, and write "" inside it.'
