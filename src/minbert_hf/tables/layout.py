"""From the first lines of a text file: its delimiter, and which line is its header.

The header is the line with the most usual column names, if nothing but a title stands above it. If no line has such a
name, the first line of the usual shape is taken, so that an error can list its cells.
"""

import csv
from dataclasses import dataclass
from statistics import mode

from minbert_hf.model.errors import MinBertError
from minbert_hf.tables.columns import HeaderNames
from minbert_hf.tables.table import numbered_columns, starts_a_table, width_of

TAB = "\t"
DELIMITERS = "\t;,|"
NO_DELIMITER = "\x1f"  # for a table of one column


@dataclass(frozen=True)
class Layout:
    """How to read a delimited file."""

    delimiter: str
    header_line: int  # counted from 1; 0 if there is no header
    columns: list[str]
    spaced: bool = False  # a space follows each delimiter
    quoted: bool = True  # false: quotes are text, as in MRPC and GLUE


def cells_of(line: str, delimiter: str) -> list[str]:
    """The cells of one `line` between each `delimiter`, up to the last that holds something."""
    cells = _split(line, delimiter)
    return [cell.strip() for cell in cells[: width_of(cells)]]


@dataclass(frozen=True)
class FirstLines:
    """The start of a file. Each method gives None if the file is plain lines, with one text on each."""

    name: str  # for messages
    lines: list[str]  # without their endings
    may_be_plain: bool  # false for a file that is named as a table

    def with_header(self, names: HeaderNames) -> Layout | None:
        """The layout of a file whose header is likely to hold some of these `names`."""
        return self._by_known_names(names) or self._by_shape()

    def without_header(self) -> Layout | None:
        """The layout of a file whose first line is data."""
        layout = self._by_shape()
        if layout is None:
            return None
        usual_width = mode(len(row) for row in csv.reader(self.lines, delimiter=layout.delimiter) if row)
        return Layout(layout.delimiter, 0, numbered_columns(max(usual_width, len(layout.columns))))

    def _by_known_names(self, names: HeaderNames) -> Layout | None:
        best = None
        best_rank = (0, 0)
        for delimiter in DELIMITERS:
            for index, line in enumerate(self.lines):
                cells = cells_of(line, delimiter)
                known_names = names.matches(cells)
                rank = (known_names, len(cells))
                if known_names and rank > best_rank and self._can_be_header(index, delimiter, known_names):
                    # A lone name has no delimiter, unless the spreadsheet padded it with empty cells.
                    used = delimiter if delimiter in line else NO_DELIMITER
                    best = Layout(used, index + 1, cells, spaced=f"{delimiter} " in line)
                    best_rank = rank
        return best

    def _can_be_header(self, index: int, delimiter: str, known_names: int) -> bool:
        line = self.lines[index]
        above = [other for other in self.lines[:index] if cells_of(other, delimiter)]
        below = [other for other in self.lines[index + 1 :] if cells_of(other, delimiter)]
        # In a file that may be plain lines, one usual name proves little: "comment" is a word like any other.
        may_be_text = self.may_be_plain and known_names == 1
        if may_be_text and f"{delimiter} " in line:
            return False
        if may_be_text and len(cells_of(line, delimiter)) == 1:
            return index == 0 and cells_of(line, delimiter)[0][-1].isalnum()
        has_rows_below = any(delimiter in other for other in below)
        if not above:
            return has_rows_below or not below or not may_be_text
        if not has_rows_below or not all(_is_title(other, line, delimiter, known_names) for other in above):
            return False
        widths_above = [len(cells_of(other, delimiter)) for other in above]
        widths_below = [width_of(row) for row in csv.reader(below, delimiter=delimiter)]
        if not starts_a_table(known_names, widths_above, widths_below):
            return False
        if may_be_text and delimiter != TAB:
            self._refuse_if_table_follows(index, delimiter, below)
            return False
        return True

    def _refuse_if_table_follows(self, index: int, delimiter: str, below: list[str]) -> None:
        if all(delimiter in line for line in below):
            raise MinBertError(
                f"{self.name}, line {index + 1}: this may be a header or a text. "
                "For a table, give the file a name that ends in .csv. For plain lines, use `header: false`."
            )

    def _by_shape(self) -> Layout | None:
        numbered = {number: line for number, line in enumerate(self.lines, start=1) if line.strip()}
        if not numbered:
            return None
        for delimiter in DELIMITERS:
            # Tabs are counted as they stand, since a stray quote could hide them.
            rows = [line.split(TAB) if delimiter == TAB else _split(line, delimiter) for line in numbered.values()]
            widths = [width_of(row) for row in rows]
            if mode(map(len, rows)) == 1 or max(widths) < 2:
                continue
            usual_width = mode(widths) if mode(widths) > 1 else max(widths)
            first = widths.index(usual_width)
            number = list(numbered)[first]
            # Prose holds commas, but not equally many on each line, and with a space after them. It holds no tabs.
            is_prose = len(rows) < 2 or len(set(widths)) > 1 or f"{delimiter} " in numbered[number]
            if delimiter == TAB or not (self.may_be_plain and is_prose):
                # Its empty cells at the end count too, as far as another line has filled them.
                names = max(_split(numbered[number], delimiter), rows[first], key=len)[: max(widths)]
                return Layout(delimiter, number, [name.strip() for name in names])
        if self.may_be_plain:
            return None
        number, line = next(iter(numbered.items()))
        return Layout(NO_DELIMITER, number, [line.strip()])


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _is_title(line: str, header: str, delimiter: str, known_names: int) -> bool:
    """Whether a line above `header` is a title. If it has the same shape, it is the header, and `header` is data."""
    for other in DELIMITERS.replace(delimiter, ""):
        if len(cells_of(line, other)) == len(cells_of(header, other)) > 1:
            return False
    is_narrower = len(cells_of(line, delimiter)) < len(cells_of(header, delimiter))
    is_sentence = f"{delimiter} " in line and f"{delimiter} " not in header
    return is_narrower or (is_sentence and known_names > 1)
