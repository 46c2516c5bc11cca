import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minbert_hf import MinBertConfig
from minbert_hf.model.spans import Span, TokenLogits, decode, tags_of
from minbert_hf.model.tokenization import RowTokenizer
from minbert_hf.model.vocabulary import load_tokenizer

WORDS = ["cat", "Zürich", "e\u0301te\u0301", "👩‍👩‍👧", "👍🏽", "東京", "x1", "İstanbul", "dog's"]


@pytest.fixture(scope="module", params=["bert", "roberta"])
def tokenize(request, backbones):
    folder = backbones[request.param]
    return RowTokenizer(load_tokenizer(folder, MinBertConfig.from_pretrained(folder)), 16)


def decoded(text, offsets, tags, whole_words=True):
    return [span for span, _ in decode(TokenLogits(text, np.array(offsets), np.eye(5)[tags] * 9), whole_words)]


@given(st.lists(st.tuples(st.sampled_from([" ", "  ", "\n", "\u00a0"]), st.sampled_from(WORDS), st.integers(-1, 1))))
def test_spans_come_back_from_their_tags_whatever_the_characters(tokenize, pieces):
    text, spans = "", []
    for space, word, entity_type in pieces:
        text += space + word
        if entity_type >= 0:
            spans.append(Span(len(text) - len(word), len(text), entity_type))
    offsets = tokenize.windows([text]).offsets
    assert decoded(text, offsets, tags_of(spans, offsets)) == spans


@given(st.text(st.sampled_from("ab é\u0301\u200d👩🏽東,\t"), max_size=40), st.randoms(), st.booleans())
def test_any_tags_give_valid_spans(tokenize, text, random, whole_words):
    offsets = tokenize.windows([text]).offsets
    spans = decoded(text, offsets, [random.randrange(5) for _ in offsets], whole_words)
    edges = [edge for span in spans for edge in span[:2]]
    assert edges == sorted(edges)
    for start, end, _ in spans:
        assert 0 <= start < end <= len(text)
        assert text[start:end] == text[start:end].strip()
        assert text[end : end + 1] not in ("\u0301", "🏽")


def test_a_word_takes_the_tag_of_its_first_token_only_where_spans_are_whole_words():
    offsets, tags = [(0, 2), (2, 4), (5, 7)], [1, 3, 4]
    assert decoded("10pm ok", offsets, tags) == [(0, 4, 0), (5, 7, 1)]
    assert decoded("10pm ok", offsets, tags, whole_words=False) == [(0, 2, 0), (2, 7, 1)]
    assert decoded("東京都", [(0, 1), (1, 2), (2, 3)], [1, 2, 0]) == [(0, 2, 0)]


@given(st.lists(st.integers(0, 70), max_size=5))
def test_windows_hold_every_token_with_context_and_start_as_truncation_does(tokenize, sizes):
    texts = ["!?"[number % 2] * size for number, size in enumerate(sizes)]
    windows = tokenize.windows(texts)
    assert windows.sizes.tolist() == sizes
    assert windows.sequences.lengths.max(initial=0) <= 16
    assert windows.token_of_slot[windows.slot_of_token].tolist() == list(range(sum(sizes)))
    assert windows.sequences[windows.firsts].ids.tolist() == tokenize([(text,) for text in texts])[0].ids.tolist()
    for size, slots in zip(sizes, windows.by_text(windows.slot_of_token), strict=True):
        inner = slots[1 : max(size - 1, 1)]
        assert (windows.token_of_slot[inner - 1] >= 0).all()
        assert (windows.token_of_slot[inner + 1] >= 0).all()
