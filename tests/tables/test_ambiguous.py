"""Tables that could be misread give the right rows, or a message that names the cause."""

import gzip
import json
import tracemalloc
import zipfile

import openpyxl
import pytest

from minbert_hf import Predictor


@pytest.fixture
def predict(minbert, model, tmp_path):
    """Write a file and predict it. Gives the texts that were answered, or else the error's line."""

    def run(name, content=None, *options, column="text"):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        output = tmp_path / "answers.jsonl"
        result = minbert("predict", model, tmp_path / name, "--task", "sentiment", "--output", output, *options)
        if result.code:
            return result.err.splitlines()[-1]
        return [json.loads(line)[column] for line in output.read_text().splitlines()]

    return run


def save_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def rewrite_sheet(path, change):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, change(content) if name.endswith("sheet1.xml") else content)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", 'text\n"one\ntwo"\n"Odd" quote\nfine\n', "line 4: a quoted text is not closed"),
        ("t.csv", 'id,text\n1,"quoted"\n2,"Odd" quote\n', "line 3: a quoted text is not closed"),
        ("t.tsv", 'id\ttext\n1\t"a ""b"" c"\n2\t"Odd" quote\n', "line 3: a quoted text is not closed"),
        (
            "t.csv",
            'text\n"Hi,\nall"\n"Bye,\nal',
            "line 4: a quoted text is not closed, so the file ends inside a quote",
        ),
        ("t.csv", 'id,text\n1,fine\n2,"cut of', "line 3: a quoted text is not closed, so the file ends inside a quote"),
        (
            "t.tsv",
            'id\ttext\n1\tfine\n2\t"cut of',
            "line 3: a quoted text is not closed, so the file ends inside a quote",
        ),
        (
            "t.csv",
            "Note,Kind,Team\nslow,bug,web\nis it good,comment,quality\nnice,praise,web\n",
            "'Note', 'Kind', 'Team'",
        ),
        ("t.csv", "Note;Kind\nno,comment,sorry;bug\nwell,you,know;bug\n", "'Note', 'Kind'"),
        ("t.csv", "good,pos,\nbad,neg,\ncomment,neg,check\nfine,pos,\n", "the header is missing"),
        ("t.json", '{"texts": ["a", "b"], "errors": [{"message": "slow"}]}', "'texts' (a list of 2), 'errors'"),
        ("t.txt", "good\nno,comment\nyes,please\n", "line 2: this may be a header or a text"),
        ("t.txt", '"Dull, they said\tbad\nA fine film\tgood\n', "the header is missing: use --no-header"),
        ("t.txt", "A fine film\tgood\n", "the header is missing"),
        ("t.csv", "A fine film,good\nDull,bad\n", "If line 1 is data, the header is missing"),
        ("t.json", '{"text": ["a", "b"], "label": ["x", "y"]}', "the keys 'text' (a list of 2), 'label' (a list of 2)"),
        ("t.json", '{\n"train": [{"text": "a"}],\n"test": [{"text": "b"}]}', "'train' (a list of 1), 'test'"),
        (
            "t.jsonl",
            '{"text": "a", "x": ' + "[" * 100_000 + "]" * 100_000 + "}",
            "line 1: the JSON is nested too deeply",
        ),
        ("t.jsonl", '{"text": "a", "x": ' + "9" * 5000 + "}", "line 1: a number has too many digits"),
    ],
    ids=lambda value: value[:30],
)
def test_a_doubtful_file_is_refused_with_its_cause(predict, name, content, message):
    assert message in predict(name, content)


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("t.csv", 'id,text\n1,"Odd" quote\n2,a 5" nail\n', ['"Odd" quote', 'a 5" nail']),
        ("t.txt", "good\nbad\nno,comment\nfine\n", ["good", "bad", "no,comment", "fine"]),
        ("t.txt", "no,comment\ngood\n", ["no,comment", "good"]),
        ("t.txt", "good\nwhat,a,review", ["good", "what,a,review"]),
        ("t.csv", "Export, March 2027\nid,text\n1,a\n", ["a"]),
        ("t.json", '{\n "count": 2,\n "rows": [{"text": "a"}, {"text": "b"}]\n}', ["a", "b"]),
        ("t.json", '{"texts": ["a", "b"]}', ["a", "b"]),
        ("t.json", '{"text": "a", "notes": [{"page": 1}]}', ["a"]),
        ("t.json", '{\n "text": "a",\n "tags": ["x"]\n}', ["a"]),
    ],
    ids=str,
)
def test_a_file_with_one_reading_gets_it(predict, name, content, texts):
    assert predict(name, content) == texts


@pytest.mark.parametrize("name", ["t.txt", "t.csv", "t.xlsx"])
def test_without_a_header_columns_have_numbers_and_the_first_row_stays(predict, tmp_path, name):
    rows = [["good", "review"], ["bad", "a dull film"]]
    (tmp_path / "t.txt").write_text("".join("\t".join(row) + "\n" for row in rows))
    (tmp_path / "t.csv").write_text("".join(",".join(row) + "\n" for row in rows))
    save_workbook(tmp_path / "t.xlsx", only=rows)
    assert predict(name, None, "--no-header", "--text-column", 2, column="2") == ["review", "a dull film"]
    assert "Its columns are: '1', '2'" in predict(name, None, "--no-header")


def test_one_column_without_a_header_needs_no_name(predict):
    assert predict("t.csv", "text\ncat\n", "--no-header", column="1") == ["text", "cat"]


def test_a_recipe_reads_a_named_sheet_without_a_header(fit, tmp_path):
    rows = [line.split(",") for line in (tmp_path / "sentiment-train.csv").read_text().splitlines()[1:]]
    file = save_workbook(tmp_path / "t.xlsx", Other=[["text", "label"], ["a", "b"]], Rows=rows)
    fit(f"tasks.sentiment.train={{file: {file}, sheet: Rows, header: false, columns: {{text: 1, label: 2}}}}")
    fit(output="plain")
    answers = [Predictor.from_pretrained(tmp_path / name).predict("sentiment", ["cat"]) for name in ("run", "plain")]
    assert answers[0] == answers[1]


def test_several_sheets_are_listed_and_one_is_chosen(predict, tmp_path):
    save_workbook(tmp_path / "t.xlsx", Rows=[["No", "Words"], [1, "cat"]], About=[["Comment"], ["made on Friday"]])
    assert "several sheets: 'Rows', 'About'" in predict("t.xlsx")
    assert predict("t.xlsx", None, "--sheet", "rows", "--text-column", "Words", column="Words") == ["cat"]
    assert "Did you mean 'Rows'" in predict("t.xlsx", None, "--sheet", "Row")
    assert "not a workbook" in predict("t.csv", "text\na\n", "--sheet", "Rows")


@pytest.mark.parametrize("extra", [[], ["a stray cell"]])
def test_a_workbooks_data_row_is_no_header(predict, tmp_path, extra):
    rows = [["Note", "Kind"], ["slow", "bug"], ["quality", "question", *extra], ["nice", "praise"]]
    save_workbook(tmp_path / "t.xlsx", only=rows)
    assert predict("t.xlsx").startswith("Error: ")


def test_a_formula_needs_a_stored_value(predict, tmp_path):
    path = save_workbook(tmp_path / "t.xlsx", only=[["id", "text"], [1, "=A2&A2"], [2, '=""']])
    assert "cell B2: the formula has no stored value" in predict("t.xlsx")

    def store_values(xml):
        xml = xml.replace(b'<c r="B2"', b'<c t="str" r="B2"').replace(b'<c r="B3"', b'<c t="str" r="B3"')
        return xml.replace(b"<v></v>", b"<v />").replace(b"<v/>", b"<v />").replace(b"<v />", b"<v>11</v>", 1)

    rewrite_sheet(path, store_values)
    assert predict("t.xlsx") == ["11", None]


@pytest.mark.parametrize("damage", [lambda xml: xml[:-300], lambda xml: xml.replace(b"<v>90</v>", b"<v>x</v>")])
def test_a_damaged_sheet_ends_in_one_line(predict, tmp_path, damage):
    rewrite_sheet(save_workbook(tmp_path / "t.xlsx", only=[["id", "text"], *([n, "cat"] for n in range(99))]), damage)
    assert predict("t.xlsx").endswith("t.xlsx is not a whole .xlsx file.")


@pytest.mark.parametrize(("name", "start"), [("t.txt.gz", ""), ("t.csv.gz", "text\n"), ("t.jsonl.gz", '{"text": "')])
def test_a_small_archive_of_one_huge_line_is_refused_in_little_memory(predict, name, start):
    content = gzip.compress(start.encode()) + gzip.compress(b"a" * 10**7) * 30
    tracemalloc.start()
    message = predict(name, content)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "over the limit of 16,000,000 characters" in message
    assert peak < 10**8


def test_a_huge_json_document_and_a_huge_sheet_are_refused(predict, tmp_path):
    assert "JSON Lines" in predict("t.json.gz", gzip.compress(b'["') + gzip.compress(b"a" * 10**7) * 30)
    path = save_workbook(tmp_path / "t.xlsx", only=[["id", "text"], [1, "cat"]])
    rewrite_sheet(path, lambda xml: xml + b" " * 10**8)
    assert "unpacks to over 200 times its size" in predict("t.xlsx")


def test_a_mostly_empty_last_column_is_still_a_column(predict):
    content = "good,\nbad,\nfine,pos\ndull,\n"
    assert predict("t.csv", content, "--no-header", "--text-column", 1, column="1") == ["good", "bad", "fine", "dull"]


def test_a_workbooks_title_is_told_from_a_column_with_a_stray_cell(predict, tmp_path):
    save_workbook(tmp_path / "t.xlsx", only=[["Report", 2027], ["id", "text", "note"], [1, "cat"], [2, "dog"]])
    assert predict("t.xlsx") == ["cat", "dog"]
    save_workbook(tmp_path / "t.xlsx", only=[["Remarks"], ["good"], ["Comment", "look"], ["fine"]])
    assert "Its columns are: 'Remarks'" in predict("t.xlsx")


def test_a_formula_without_a_value_does_no_harm_in_a_column_that_is_not_read(minbert, model, tmp_path):
    path = save_workbook(tmp_path / "t.xlsx", only=[["text", "length"], ["cat", "=LEN(A2)"]])
    assert json.loads(minbert("predict", model, path, "--task", "sentiment").out)["label"]
