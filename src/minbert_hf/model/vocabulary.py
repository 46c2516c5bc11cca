"""What the model must know of a tokenizer: how it is loaded, which tokens are structure, and its token types."""

import tempfile
from copy import deepcopy
from pathlib import Path
from typing import Any

from tokenizers import AddedToken
from transformers import AutoTokenizer, PreTrainedTokenizerBase, TokenizersBackend

from .configuration import MinBertConfig
from .errors import MinBertError


def load_tokenizer(name: str | Path, config: MinBertConfig, **hub_options: Any) -> PreTrainedTokenizerBase:
    """The tokenizer of the folder or repo `name`, held to the length that `config` allows."""
    problem = MinBertError(f"{name} has no tokenizer that fits the model. Save it with `tokenizer.save_pretrained`.")
    too_slow = MinBertError(
        f"The tokenizer of {name} has no fast form (a tokenizer.json), which minBERT needs. "
        "Choose another backbone; FacebookAI/xlm-roberta-base reads about a hundred languages."
    )
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, **{"trust_remote_code": False} | hub_options)
    except ValueError as error:
        raise problem from error
    except ImportError as error:  # such tokenizers mostly need a further library, which would not help here
        raise too_slow from error
    if not isinstance(tokenizer, TokenizersBackend):
        raise too_slow
    # Without its files, a tokenizer can load with nothing but special tokens and read every word as unknown.
    if not len(tokenizer.all_special_ids) < len(tokenizer) <= config.vocab_size:
        raise problem
    tokenizer.model_max_length = min(tokenizer.model_max_length, config.max_tokens)
    return tokenizer


def complete_config(config: MinBertConfig, tokenizer: PreTrainedTokenizerBase) -> None:
    """Add what a stock backbone's config leaves to its tokenizer."""
    config.sep_token_id = tokenizer.sep_token_id
    if config.second_text_type is None:
        config.second_text_type = second_text_type(tokenizer, config)


def second_text_type(tokenizer: PreTrainedTokenizerBase, config: MinBertConfig) -> int:
    """The token type that a stock model would get for the second text of a pair."""
    types = tokenizer("a", "b").get("token_type_ids", [0])
    return min(types[-1], max(config.type_vocab_size - 1, 0))


def with_added_tokens_as_words(tokenizer: PreTrainedTokenizerBase) -> PreTrainedTokenizerBase:
    """A tokenizer whose only special tokens are the structural ones, such as `[CLS]` and `[SEP]`.

    Special tokens in a user's text are split like any other text. One that was added for its meaning, such as
    `[BRAND]`, becomes an ordinary token here, so that it stays whole.
    """
    structural = set(tokenizer.special_tokens_map.values())
    added = [token for token in tokenizer.added_tokens_decoder.values() if token.special]
    added = [token for token in added if token.content not in structural]
    if not added:
        return tokenizer
    tokenizer = deepcopy(tokenizer)
    tokenizer.extra_special_tokens = []
    for token in added:
        options = {name: getattr(token, name) for name in ("single_word", "lstrip", "rstrip", "normalized")}
        tokenizer.backend_tokenizer.add_tokens([AddedToken(token.content, special=False, **options)])
    with tempfile.TemporaryDirectory() as folder:  # the backend forgets that a token was special only when it is loaded
        tokenizer.save_pretrained(folder)
        return type(tokenizer).from_pretrained(folder)
