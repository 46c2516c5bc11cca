"""CoNLL files: a word and its tags on each line, and a blank line after each sentence.

A row is a sentence, and each cell a list. The first column is `tokens` and the last is `tags`. Any between them are
named by their number.
"""

import re
from collections.abc import Iterator
from itertools import groupby

from minbert_hf.model.errors import MinBertError
from minbert_hf.tables.table import Record, Table, numbered_columns
from minbert_hf.tables.text import TextFile

NOT_A_WORD = re.compile(r"-DOCSTART-|# [\w.]+ = ")  # the start of a document, or a comment


def read_conll(file: TextFile) -> Table:
    """The sentences of a `file`. Each has the number of its first line."""
    _, first_fields = next((line for sentence in _sentences(file) for line in sentence), (0, []))
    width = len(first_fields)
    columns = numbered_columns(width)
    if width:
        columns[-1] = "tags"
        columns[0] = "tokens"

    def records() -> Iterator[Record]:
        for sentence in _sentences(file):
            for number, fields in sentence:
                if len(fields) != width:
                    raise MinBertError(
                        f"{file.name}, line {number}: the line has {len(fields)} fields, but the first has {width}."
                    )
            by_column = zip(*(fields for _, fields in sentence), strict=True)
            yield sentence[0][0], [list(cells) for cells in by_column]

    return Table(file.name, columns, records)


def _sentences(file: TextFile) -> Iterator[list[tuple[int, list[str]]]]:
    """For each, the number and the fields of its lines."""
    lines = ((number, line) for number, line in enumerate(file.lines(), start=1) if not NOT_A_WORD.match(line))
    for has_words, block in groupby(lines, key=lambda entry: bool(entry[1].strip())):
        if has_words:
            yield [(number, _fields(line)) for number, line in block]


def _fields(line: str) -> list[str]:
    """Where there are tabs, a word may hold a space."""
    line = line.rstrip(" \t\r\n")
    return line.split("\t") if "\t" in line else re.findall("[^ ]+", line)
