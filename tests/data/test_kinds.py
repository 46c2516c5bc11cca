"""The forms in which users save tags and spans, and how a task's kind is found."""

import datasets
import pandas as pd
import pytest
from support import tickets, tiny

from minbert_hf import MinBertError, Recipe
from minbert_hf.data.corpus import build_corpus
from minbert_hf.data.sources import parse_sources, read_sources, without_placeholders

TEXTS = ["Ann Lee flew to New York", "nothing here", "Bo Cy"]
SPANS = [[(0, 7, "PER"), (16, 24, "LOC")], [], [(0, 2, "PER"), (3, 5, "PER")]]
SCHEMES = {
    "IOB2": ["B-PER I-PER O O B-LOC I-LOC", "O O", "B-PER B-PER"],
    "IOB1": ["I-PER I-PER O O I-LOC I-LOC", "O O", "I-PER B-PER"],
    "BIOES": ["B-PER E-PER O O B-LOC E-LOC", "O O", "S-PER S-PER"],
    "BILOU": ["B-PER L-PER O O B-LOC L-LOC", "O O", "U-PER U-PER"],
}
TAGS = [tags.split() for tags in SCHEMES["IOB2"]]
WORDS = [text.split() for text in TEXTS]
SETS = [["a", "c"], [], ["c"], ["a"], ["b", "c"]]


@pytest.fixture
def read(tmp_path):
    """The task and its labels by name, from a source, or from columns that are saved in a file of some `suffix`."""

    def run(source=None, suffix=".jsonl", task=(), **columns):
        if source is None:
            source, frame = tmp_path / f"rows{suffix}", pd.DataFrame(columns)
            if suffix == ".jsonl":
                frame.to_json(source, orient="records", lines=True)
            else:
                {".csv": frame.to_csv, ".xlsx": frame.to_excel, ".parquet": frame.to_parquet}[suffix](
                    source, index=False
                )
        recipe = Recipe(train=source, tasks={"y": dict(task)})
        parsed = parse_sources(recipe, without_placeholders(recipe, read_sources(recipe), {}), {})
        found, labels = parsed.tasks["y"], parsed.training[0].examples.labels
        if found.kind == "spans":
            return found, [[(start, end, found.labels[number]) for start, end, number in row] for row in labels]
        if found.kind == "multilabel":
            return found, [[name for name, is_on in zip(found.labels, row, strict=True) if is_on] for row in labels]
        return found, labels.tolist()

    return run


def texts_for(cells):
    return [f"text {number}" for number in range(len(cells))]


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".xlsx", ".parquet"])
def test_lists_are_multilabel_in_every_format(read, suffix):
    task, labels = read(suffix=suffix, text=[*texts_for(SETS), "unlabelled"], y=[*SETS, None])
    assert (task.kind, task.labels, labels) == ("multilabel", ["a", "b", "c"], SETS)


@pytest.mark.parametrize("joined", ["a;c", "a, c", "a|c", "a\nc", " A ; c;", "['a' 'c']", "[a, c]"])
def test_delimited_cells(read, joined):
    cells = ["a", joined, "[]", "c", "#N/A"]
    assert read(suffix=".csv", text=texts_for(cells), y=cells, task={"kind": "multilabel"})[1] == [
        ["a"],
        ["a", "c"],
        [],
        ["c"],
    ]


def test_a_label_may_hold_a_comma_where_semicolons_divide_labels(read):
    cells = ["x, y;z", "x, y", "z"]
    assert read(text=texts_for(cells), y=cells, task={"kind": "multilabel"})[1] == [["x, y", "z"], ["x, y"], ["z"]]


@pytest.mark.parametrize(("yes", "no"), [(1, 0), (1.0, 0.0), (True, False), ("yes", "no"), ("x", 0)])
def test_a_column_for_each_label(read, yes, no):
    columns = {label: [yes if label in own else no for own in SETS] + [None] for label in "abc"}
    task = {"kind": "multilabel", "labels": list("abc")}
    assert read(suffix=".csv", text=texts_for(columns["a"]), task=task, **columns)[1] == SETS


def test_lists_of_zeros_and_ones_need_names(read):
    columns = {"text": texts_for(SETS), "y": [[int(label in own) for label in "abc"] for own in SETS]}
    assert read(task={"labels": list("abc")}, **columns)[1] == SETS
    with pytest.raises(MinBertError, match="0 or 1 for each of 3 labels"):
        read(**columns)


@pytest.mark.parametrize("as_file", [False, True])
def test_a_datasets_lists_of_classes_have_its_names(read, as_file, tmp_path):
    def source(names, cells, **columns):
        dataset = datasets.Dataset.from_dict(columns | {"y": [[names.index(name) for name in own] for own in cells]})
        dataset = dataset.cast_column("y", datasets.List(datasets.ClassLabel(names=names)))
        dataset.to_parquet(tmp_path / "rows.parquet")
        return tmp_path / "rows.parquet" if as_file else dataset

    task, labels = read(source(list("cab"), SETS, text=texts_for(SETS)))
    assert (task.labels, [sorted(own) for own in labels]) == (list("cab"), SETS)
    assert read(source(["O", "B-PER", "I-PER", "B-LOC", "I-LOC"], TAGS, tokens=WORDS))[1] == SPANS


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet"])
def test_tag_schemes(read, scheme, suffix):
    assert read(suffix=suffix, tokens=WORDS, y=[tags.split() for tags in SCHEMES[scheme]])[1] == SPANS
    assert read(suffix=suffix, text=TEXTS, y=SCHEMES[scheme])[1] == SPANS


def test_plain_tags_are_spans_of_one_word(read):
    assert read(tokens=[["a", "b", "c"]], y=[["NOUN", "NOUN", "O"]])[1] == [[(0, 1, "NOUN"), (2, 3, "NOUN")]]


def test_words_are_found_in_a_text_beside_them(read):
    assert read(text=[" Ann's  here"], tokens=[["Ann", "'s", "here"]], y=[["B-P", "O", "B-Q"]])[1] == [
        [(0, 3, "P"), (7, 11, "Q")]
    ]


def test_tag_numbers_need_names(read, tmp_path):
    with pytest.raises(MinBertError, match=r"line 1: .*`class_names`"):
        read(tokens=[["a", "b", "c"]], y=[[0, 0, 1]])
    assert read({"file": tmp_path / "rows.jsonl", "class_names": ["O", "B-X"]})[1] == [[(4, 5, "X")]]


@pytest.mark.parametrize(
    "written",
    [
        lambda spans: [{"start": start, "end": end, "label": label} for start, end, label in spans],
        lambda spans: [{"start": start, "end": end, "labels": [label]} for start, end, label in spans[::-1]],
        lambda spans: [list(span) for span in spans],
        lambda spans: [[str(start), float(end), label] for start, end, label in spans],
        lambda spans: {key: [span[index] for span in spans] for index, key in enumerate(["start", "end", "type"])},
    ],
)
def test_character_spans_count_the_spaces_before_a_text(read, written):
    moved = [[(start + 2, end + 2, label) for start, end, label in spans] for spans in SPANS]
    assert read(text=[f"\t {text} " for text in TEXTS], y=list(map(written, moved)))[1] == SPANS


@pytest.mark.parametrize(("between", "gap", "ending"), [("\t", "\t", "\n"), (" NNP ", "", "\r\n")])
def test_conll(read, between, gap, ending, tmp_path):
    lines = ["-DOCSTART- -X- O", "", "# id = 1"]
    for words, tags in zip(WORDS, TAGS, strict=True):
        lines += [*map(between.join, zip(words, tags, strict=True)), gap]
    (tmp_path / "rows.conll").write_text(ending.join(lines[:-1]), encoding="utf-8-sig", newline="")
    assert read(tmp_path / "rows.conll")[1] == SPANS
    (tmp_path / "rows.conll").write_text("a\tO\n\nb\tO\nc\n")
    with pytest.raises(MinBertError, match="line 4: the line has 1 fields"):
        read(tmp_path / "rows.conll")


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ([[0, 4, "A"], [3, 5, "B"]], "overlap"),
        ([[3, 6, "A"]], "outside the text"),
        ([[-1, 2, "A"]], "outside the text"),
        ([[2, 3, "A"]], "only spaces"),
        ([{"start": 0, "end": 2}], "expected a span"),
        ([{"start": 0, "end": 2, "label": "A", "text": "Cy"}], "its `text` is 'Cy'"),
        (["B-A"], "1 tags for 2 words"),
        (["B-A", "0"], "no prefix"),
    ],
)
def test_bad_spans_name_their_line(read, cell, message):
    with pytest.raises(MinBertError, match=f"line 2: .*{message}"):
        read(text=["Ann Lee", "Bo Cy"], y=[["B-A", "I-A"], cell])


def test_spans_within_words_are_noticed(read):
    assert read(text=["at 10pm"], y=[[[3, 5, "hour"]]])[0].whole_words is False
    assert read(text=["at 10pm"], y=[[[3, 7, "time"]]])[0].whole_words is True


@pytest.mark.parametrize(
    ("cells", "bounds"), [(["1.2", "3", "4.6"], (1, 5)), (["0,03", "0,97"], (0, 1)), (["-120.5", "80"], (-200, 100))]
)
def test_decimals_are_scores(read, cells, bounds):
    assert read(text=texts_for(cells), y=cells)[0].range == bounds


@pytest.mark.parametrize(
    ("cells", "line"),
    [
        (["a", "a,b", "b,c", "c"], "kind: multilabel"),
        (["a;b", "b;c", "c;a"], "kind: multilabel"),
        (["1", "2", "1,2"], "kind: multilabel"),
        (["1.5", "2", "3.5", "high"], "kind: classification"),
        (list(range(30)), "kind: regression"),
        ([f"id{number}" for number in range(30)], "kind: classification"),
    ],
)
def test_doubtful_cells_stop_the_run_with_the_line_to_add(read, cells, line):
    with pytest.raises(MinBertError, match=f"`{line}`"):
        read(text=texts_for(cells), y=cells)
    assert read(text=texts_for(cells), y=cells, task={"kind": line[6:]})[0].kind == line[6:]


@pytest.mark.parametrize(
    "names",
    [
        ["Billing, refunds", "Billing, invoices", "Shipping, returns", "Other"],
        ["Yes", "No", "Yes, definitely", "No, never"],
        ["Washington, DC", "Paris"],
        ["B-list", "A-list", "[other]"],
    ],
)
def test_real_class_names_still_train(read, names):
    assert read(text=texts_for(names * 9), y=names * 9)[0].labels == sorted(names, key=str.casefold)


def test_the_range_of_the_only_source_is_the_tasks(read):
    assert read(text=texts_for("ab"), y=[2, 3], task={"train": {"range": [1, 7]}})[0].range == (1, 7)


def test_an_accent_is_the_same_in_either_unicode_form(read):
    assert read(text=texts_for("abc"), y=["caf\u00e9", "cafe\u0301", "tea"])[1] == [0, 0, 1]


def test_a_rare_label_keeps_a_training_row_and_all_tasks_hold_out_the_same_rows(tmp_path):
    table = tickets.rows(80, seed=1)
    for number, row in enumerate(table[:30]):
        row["topics"] = [*row["topics"], f"rare{number}"]
    recipe = Recipe(train=tickets.write_lines(tmp_path / "rows.jsonl", table), tasks=tickets.TASKS)
    corpus = build_corpus(recipe, read_sources(recipe), {})
    assert {tuple(dev.line_numbers) for dev in corpus.dev.values()} == {tuple(corpus.dev["mood"].line_numbers)}
    assert corpus.dev["mood"].line_numbers.min() > 30


def test_among_several_tasks_a_misspelt_name_does_not_read_the_label_column(tmp_path):
    file = tiny.write_csv(tmp_path / "rows.csv", [["text", "queue", "label"], ["a", "b", "c"]])
    with pytest.raises(MinBertError, match="no column 'urgnet'"):
        read_sources(Recipe(train=file, tasks=["queue", "urgnet"]))
