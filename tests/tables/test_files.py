"""Files as people save them."""

import csv
import gzip
import json

import openpyxl
import pandas as pd
import pytest
from support import tiny

from minbert_hf import MinBertError, Task
from minbert_hf.data.kinds import targets_of
from minbert_hf.data.reading import Reading, read_examples
from minbert_hf.recipes.sections import Columns
from minbert_hf.tables.files import open_table

MOOD = Task("mood", labels=["negative", "positive"])

SCORE = Task("likeness", range=(0, 5), pair=True)

ROWS = [["007", 'He said "no", twice; really', "negative"], ["8", "None", "positive"], ["9", "NA\nnull", "positive"]]

HEADER = ["id", "text", "label"]


def read(path, task=MOOD, encoding="utf-8", **columns):
    with open_table(path, Columns(**columns), encoding) as table:
        examples = targets_of(task).parse(
            read_examples(table, Reading.find(table, Columns(**columns), task.pair, task.name))
        )
    return [(*row, label) for row, label in zip(examples.rows, examples.labels.tolist(), strict=True)]


def saved(folder, content, name="table.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


EXPECTED = [(ROWS[0][1], 0), ("None", 1), ("NA\nnull", 1)]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("name", ["table.csv", "table.tsv", "table.txt", "table"])
@pytest.mark.parametrize(
    "rows",
    [
        [HEADER, *ROWS],
        [["\ufeffid", "text", "label"], *ROWS],
        [[" ID", "Text ", " LABEL "], *([a, f" {b} ", f"{c.title()} "] for a, b, c in ROWS)],
        [["Review", "", ""], ["Exported on Monday, by the shop"], [], HEADER, *ROWS],
        [HEADER, ROWS[0], [], ["", "", ""], *ROWS[1:], [], []],
        [["", *HEADER, ""], *([str(n), *row, ""] for n, row in enumerate(ROWS))],
        [HEADER, *([a, b, {"negative": "0.0", "positive": "1,0"}[c]] for a, b, c in ROWS)],
        [HEADER, *([a, b, {"negative": "FALSE", "positive": "TRUE"}[c]] for a, b, c in ROWS)],
    ],
    ids=["clean", "bom", "case and spaces", "title", "empty rows", "index column", "numbers", "booleans"],
)
def test_delimited_files_give_the_clean_result(tmp_path, rows, name, delimiter):
    for ending in ("\n", "\r\n"):
        assert read(tiny.write_csv(tmp_path / name, rows, delimiter=delimiter, lineterminator=ending)) == EXPECTED


def test_other_formats_give_the_clean_result(tmp_path):
    objects = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
    pd.DataFrame(objects).to_parquet(tmp_path / "t.parquet")
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on this export"])
    for row in [["A title"], [], HEADER, ROWS[0], [], *ROWS[1:]]:
        (workbook["data"] if "data" in workbook else workbook.create_sheet("data")).append(row)
    workbook.save(tmp_path / "t.xlsx")
    lines = "".join(f"{json.dumps(item)}\n\n" for item in objects)
    plain = tiny.write_csv(tmp_path / "t.csv", [HEADER, *ROWS], quoting=csv.QUOTE_ALL).read_bytes()
    contents = {"t.json": json.dumps(objects, indent=1), "t.jsonl": lines, "lines.json": lines, "piped": lines}
    contents |= {"t.csv.gz": gzip.compress(plain), "t.jsonl.gz": gzip.compress(lines.encode())}
    for name, content in contents.items():
        saved(tmp_path, content, name)
    for path in tmp_path.iterdir():
        assert read(path) == EXPECTED, path.name


def test_bare_quotes_are_text_and_join_no_rows(tmp_path):
    for texts in (
        ['"Stop," he said.', 'a 5" nail', '"never closed'],
        ['"It opens here', "between", 'and closes here"'],
    ):
        content = "text\tlabel\n" + "".join(f"{text}\t1\n" for text in texts)
        assert read(saved(tmp_path, content)) == [(text, 1) for text in texts]


@pytest.mark.parametrize("name", ["lines.txt", "piped"])
def test_plain_lines_are_one_text_each(tmp_path, name):
    lines = ['"Well, well', "", "review", 'a comment, text, and more"', "None"]
    with open_table(saved(tmp_path, "\r\n".join(lines) + "\r\n \r\n", name)) as table:
        assert [cells for _, cells in table.records()] == [[line] for line in lines]


def test_words_in_the_data_are_no_header(tmp_path):
    with open_table(saved(tmp_path, "Question?\nAnswer.\n", "lines.txt")) as table:
        assert [cells for _, cells in table.records()] == [["Question?"], ["Answer."]]
    with open_table(saved(tmp_path, "Message,Kind\nhello,question\ncontent,quality\n")) as table:
        assert (table.columns, len(list(table.records()))) == (["Message", "Kind"], 2)


def test_one_column_keeps_commas_and_empty_texts(tmp_path):
    with open_table(saved(tmp_path, 'text\na, b\n\n"c; d"\n""\n\n')) as table:
        assert [cells for _, cells in table.records()] == [["a, b"], [""], ["c; d"], [""]]


def test_a_json_object_without_its_text_is_named(tmp_path):
    with pytest.raises(MinBertError, match="line 2 has no 'text'"):
        read(saved(tmp_path, '{"text": null, "label": 1}\n{"txet": "a", "label": 1}\n', "t.jsonl"))


@pytest.mark.parametrize(
    "header",
    [
        "sentence1\tsentence2\tsimilarity",
        "sentence_A\tsentence_B\trelatedness_score",
        "#1 String\t#2 String\tQuality",
        "question1\tquestion2\tis_duplicate",
    ],
)
def test_usual_column_names_need_no_flags(tmp_path, header):
    assert read(saved(tmp_path, f"{header}\na\tb\t4,5\n"), SCORE) == [("a", "b", 4.5)]


def test_other_columns_can_be_named(tmp_path):
    path = saved(tmp_path, "Tickets\nWhat happened;Mood of customer\nlate, again;negative\n")
    assert read(path, text="what happened", label="Mood of customer") == [("late, again", 0)]
    with pytest.raises(MinBertError, match="Its columns are: 'What happened', 'Mood of customer'"):
        read(path)


def test_rows_without_a_label_are_skipped_and_named(tmp_path, caplog):
    assert read(saved(tmp_path, 'text,label\n"a\nb",1\nc,\nd, \ne,0\n')) == [("a\nb", 1), ("e", 0)]
    assert "skipped 2 without a label (lines 4, 5)" in caplog.text


def test_an_encoding_is_named_and_never_guessed(tmp_path):
    path = saved(tmp_path, "text,label\ncafé,1\n".encode("cp1252"))
    assert read(path, encoding="cp1252") == [("café", 1)]
    with pytest.raises(MinBertError, match=r"table\.csv is not utf-8 text.*`encoding`"):
        read(path)


@pytest.mark.parametrize(
    ("content", "task", "message"),
    [
        ("text,label\na,positive\nb,neutral\n", MOOD, r"table\.csv, line 3: the label 'neutral' is not one of"),
        ("text,label\na,2\n", MOOD, "line 2: the label '2'"),
        ("text1,text2,score\na,b,5.1\n", SCORE, "line 2: the label '5.1' is outside the range 0 to 5"),
        ("text1,text2,score\na,b,inf\n", SCORE, "is not a number"),
        ('text,score\na,"1,500"\n', Task("price", range=(0, 9000)), "could mean 1.5 or 1500"),
        ("text,label\na,b,1\n", MOOD, "line 2: the row has 3 cells"),
        ('text,label\n"a, b",1\n"c,1\nd,0\n', MOOD, "line 3: a quoted text is not closed"),
        ("text,review,label\na,b,1\n", MOOD, "more than one text column"),
        ("text,text,label\na,b,1\n", MOOD, "more than one text column"),
        ("text,label,score\na,1,1\n", MOOD, "more than one label column"),
        ("text1,text2,label\na,b,1\n", MOOD, "holds pairs"),
        ("text,label\na,1\n", SCORE, "no pair of text columns"),
        (f"text,label\n{'x' * 1_000_001},1\n", MOOD, "line 2 has a text of 1,000,001 characters"),
        (f"text,label\n{'x' * 3_000_000},1\n", MOOD, "line 2: a text is over the limit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_table_is_named(tmp_path, content, task, message):
    with pytest.raises(MinBertError, match=message):
        read(saved(tmp_path, content), task)


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.csv.gz", "t.json", "t.xls"])
def test_a_damaged_file_is_named(tmp_path, name):
    with pytest.raises(MinBertError, match=name):
        read(saved(tmp_path, "text,label\na,1\n", name))


PUBLIC_ROWS = {
    **{f"ids-sst-{split}.csv": n for split, n in {"train": 8544, "dev": 1101, "test-student": 2210}.items()},
    **{f"ids-cfimdb-{split}.csv": n for split, n in {"train": 1707, "dev": 245, "test-student": 488}.items()},
    **{f"quora-{split}.csv": n for split, n in {"train": 97530, "dev": 20212, "test-student": 5000}.items()},
    **{f"sts-{split}.csv": n for split, n in {"train": 6040, "dev": 863, "test-student": 1725}.items()},
    **{"SICK_train.txt": 4500, "SICK_trial.txt": 500, "msr_paraphrase_train.txt": 4076},
    "stackexchange-title-pairs.tsv": 2000,
}


@pytest.mark.parametrize("name", PUBLIC_ROWS)
def test_public_files_have_their_documented_rows(public_data, name):
    with open_table(public_data / name) as table:
        raw = read_examples(table, Reading.find(table, Columns(), None, None if "student" in name else "task"))
    assert len(raw.rows) == PUBLIC_ROWS[name]
    quoting = csv.QUOTE_NONE if name.endswith(".txt") else csv.QUOTE_MINIMAL
    cells = pd.read_csv(public_data / name, sep="\t", quoting=quoting, dtype=str, keep_default_na=False)
    assert {text for row in raw.rows for text in row} <= {cell.strip() for cell in cells.to_numpy().ravel()}
