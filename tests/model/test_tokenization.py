"""Our tokens against the tokenizer's own."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import tiny
from transformers import AutoTokenizer

from minbert_hf.model.tokenization import RowTokenizer

TEXT = st.lists(st.sampled_from([*tiny.NOUNS, "[SEP]", "</s>", "é", "", "x1"]), max_size=12).map(" ".join)


@pytest.fixture
def tokenizer(backbone):
    return AutoTokenizer.from_pretrained(backbone, split_special_tokens=True)


@given(pairs=st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=4), limit=st.integers(8, 40))
def test_tokens_are_those_of_the_tokenizer(tokenizer, pairs, limit):
    # Of two texts that are both over the limit, releases of tokenizers differ in which gets an odd token.
    if (limit - tokenizer.num_special_tokens_to_add(pair=True)) % 2:
        pairs = [(first, second[: limit // 2]) for first, second in pairs]
    for rows in (pairs, [pair[:1] for pair in pairs]):
        columns = [list(column) for column in zip(*rows, strict=True)]
        tokens, is_cut = RowTokenizer(tokenizer, limit)(rows)
        expected = tokenizer(*columns, truncation=True, max_length=limit)
        assert [ids.tolist() for ids in tokens] == expected.input_ids
        assert is_cut.tolist() == [len(ids) > limit for ids in tokenizer(*columns, verbose=False).input_ids]
        if "token_type_ids" in expected:
            assert (
                tokens.in_second_text(tokenizer.sep_token_id).tolist()
                == np.concatenate(expected.token_type_ids).tolist()
            )


@given(pairs=st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=4))
def test_a_split_pair_is_two_single_texts(tokenizer, pairs):
    tokenizer.model_max_length = 1000
    tokens, _ = RowTokenizer(tokenizer, 1000)(pairs)
    texts = [text for pair in pairs for text in pair]
    assert [ids.tolist() for ids in tokens.split_pairs(tokenizer.sep_token_id)] == tokenizer(texts).input_ids
