"""From the first lines of a text file: its delimiter, and which line is its header."""

import csv
from dataclasses import dataclass
from statistics import mode

from minbert_hf.data.columns import HeaderNames
from minbert_hf.data.table import numbered_columns, width_of
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.tokenization import MAX_CHARACTERS

TAB = "\t"
DELIMITERS = "\t;,|"
NO_DELIMITER = "\x1f"


@dataclass(frozen=True)
class Layout:
    delimiter: str
    header_line: int  # counted from 1; 0 if there is no header
    columns: list[str]
    spaced: bool = False  # a space follows each delimiter
    quoted: bool = True  # false: quotes are text, as in MRPC and GLUE


def cells_of(line: str, delimiter: str) -> list[str]:
    """The cells of one line, up to the last that holds something."""
    cells = next(csv.reader([line[:MAX_CHARACTERS]], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells[: width_of(cells)]]


@dataclass(frozen=True)
class FirstLines:
    """Each method gives None where the file is plain lines, with one text on each."""

    name: str
    lines: list[str]  # without their endings
    may_be_plain: bool  # false for a file that is named as a table

    def with_header(self, names: HeaderNames) -> Layout | None:
        return self._by_known_names(names) or self._by_shape()

    def without_header(self) -> Layout | None:
        layout = self._by_shape()
        if layout is None:
            return None
        rows = csv.reader(self.lines, delimiter=layout.delimiter)
        width = max(len(layout.columns), mode(len(row) for row in rows if row))
        return Layout(layout.delimiter, 0, numbered_columns(width))

    def _by_known_names(self, names: HeaderNames) -> Layout | None:
        """The line with the most usual column names, of those that can be a header."""
        best, best_rank = None, (0, 0)
        for delimiter in DELIMITERS:
            for index, line in enumerate(self.lines):
                cells = cells_of(line, delimiter)
                rank = (names.matches(cells), len(cells))
                if rank[0] and rank > best_rank and self._can_be_header(index, delimiter, known_names=rank[0]):
                    # A lone name has no delimiter, unless the spreadsheet padded it with empty cells.
                    used = delimiter if delimiter in line else NO_DELIMITER
                    best, best_rank = Layout(used, index + 1, cells, spaced=f"{delimiter} " in line), rank
        return best

    def _can_be_header(self, index: int, delimiter: str, known_names: int) -> bool:
        line, cells = self.lines[index], cells_of(self.lines[index], delimiter)
        above = [other for other in self.lines[:index] if cells_of(other, delimiter)]
        below = [other for other in self.lines[index + 1 :] if cells_of(other, delimiter)]
        # In a file that may be plain lines, one usual name proves little: "comment" is a word like any other.
        may_be_text = self.may_be_plain and known_names == 1
        if may_be_text and f"{delimiter} " in line:
            return False
        if may_be_text and len(cells) == 1:
            return index == 0 and cells[0][-1].isalnum()
        heads_rows = any(delimiter in other for other in below)
        if not above:
            return heads_rows or not below or not may_be_text
        if not heads_rows or not all(_is_title(other, line, delimiter, known_names) for other in above):
            return False
        if may_be_text and delimiter != TAB:
            if all(delimiter in other for other in below):
                raise MinBertError(
                    f"{self.name}, line {index + 1}: this may be a header or a text. "
                    "For a table, give the file a name that ends in .csv. For plain lines, pass --no-header."
                )
            return False
        return True

    def _by_shape(self) -> Layout | None:
        """The first line of the usual width, so that a message can list its cells."""
        lines = [(number, line) for number, line in enumerate(self.lines, start=1) if line.strip()]
        if not lines:
            return None
        for delimiter in DELIMITERS:
            # Prose holds commas, but no tabs. Those are counted as they stand, since a stray quote could hide them.
            rows = [line.strip().split(TAB) if delimiter == TAB else cells_of(line, delimiter) for _, line in lines]
            widths = [len(row) for row in rows]
            first = widths.index(mode(widths))
            number, line = lines[first]
            is_prose = delimiter != TAB and (len(lines) < 2 or len(set(widths)) > 1 or f"{delimiter} " in line)
            if widths[first] > 1 and not (self.may_be_plain and is_prose):
                return Layout(delimiter, number, max(cells_of(line, delimiter), rows[first], key=len))
        if self.may_be_plain:
            return None
        return Layout(NO_DELIMITER, lines[0][0], [lines[0][1].strip()])


def _is_title(line: str, header: str, delimiter: str, known_names: int) -> bool:
    """Whether a line above `header` is a title. If it has the same shape, it is the header, and `header` is data."""
    for other in DELIMITERS.replace(delimiter, ""):
        if len(cells_of(line, other)) == len(cells_of(header, other)) > 1:
            return False
    is_sentence = f"{delimiter} " in line and f"{delimiter} " not in header
    return len(cells_of(line, delimiter)) < len(cells_of(header, delimiter)) or (is_sentence and known_names > 1)
