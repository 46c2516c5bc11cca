"""Which rows count as the same."""

import pytest

from minbert_hf.data.fingerprints import fingerprints
from minbert_hf.data.rows import Rows


def test_a_fingerprint_ignores_spelling_and_order_and_never_changes():
    rows = [("Who won?", "Café"), ("CAFÉ!", "who  won"), ("Who won?", "Cafe"), ("Who won? Café",)]
    first, respelt, other, joined = (fingerprints(Rows.of([row], len(row))).item() for row in rows)
    assert first == respelt == 6988092348907585810
    assert len({first, other, joined}) == 3


@pytest.mark.parametrize(
    "texts",
    [
        *((":)", ":("), ("!!!", "???"), ("fine :)", "fine :("), ("fine :/", "fine"), ("**", "*****")),
        *(("5", "-5"), ("it was -5 today", "it was 5 today"), ("15 stars", "1.5 stars"), (".5", "5")),
        *(("1/2 cup", "12 cup"), ("1 2", "12"), ("50%", "50"), ("C", "C#"), ("C#", "C++")),
    ],
    ids=" ".join,
)
def test_punctuation_that_changes_the_meaning_is_no_repeat(texts):
    assert len(set(fingerprints(Rows.of(zip(texts), 1)))) == 2


@pytest.mark.parametrize(
    "texts",
    [
        ("It does n't work , sadly .", "it doesn't work sadly"),
        ("B-52s", "B 52s"),
        ("up 1.5%.", "Up 1.5 %"),
        (":)", ": )"),
    ],
    ids=" ".join,
)
def test_other_punctuation_is_ignored(texts):
    assert len(set(fingerprints(Rows.of(zip(texts), 1)))) == 1
