"""Written tables."""

import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from minbert_hf import MinBertError
from minbert_hf.tables.files import open_table
from minbert_hf.tables.writers import spreadsheet_text, write_table

HEADER = ["id", "text", "label"]


def saved(folder, content, name="table.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


CELL = st.text(st.characters(codec="utf-8", exclude_characters="\0") | st.sampled_from("\"\n\r\t,;'= "), max_size=8)

CELL |= st.sampled_from(["None", "NA", "007", "1.0", "text", "label", "=1+1", "-5"])


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".parquet"])
@given(rows=st.lists(st.tuples(CELL, CELL, CELL).filter(lambda row: "".join(row).strip()), min_size=1, max_size=6))
@example(rows=[("", "None", "\n\t\t")])
def test_a_table_survives_a_write_and_a_read(tmp_path, suffix, rows):
    # Where every line of a TSV file could be a whole row, only the columns of an answer prove that it is quoted.
    header = ["text", "score", "problem"] if suffix == ".tsv" else HEADER
    write_table(tmp_path / f"t{suffix}", header, rows, [pa.string()] * 3)
    escape = spreadsheet_text if suffix == ".csv" else str
    with open_table(tmp_path / f"t{suffix}") as table:
        assert table.columns == header
        assert [list(cells) for _, cells in table.records()] == [list(map(escape, row)) for row in rows]


def test_only_formulas_are_escaped():
    cells = ["=1+1", " @SUM(A1)", "+cmd", "-2+3", "-2.5", -3, "a=b", None]
    assert list(map(spreadsheet_text, cells)) == ["'=1+1", "' @SUM(A1)", "'+cmd", "'-2+3", "-2.5", "-3", "a=b", ""]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def rows():
        yield ["a"]
        raise OSError(28, "No space left on device")

    path = saved(tmp_path, "old")
    with pytest.raises(MinBertError, match="No space left"):
        write_table(path, ["text"], rows())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
