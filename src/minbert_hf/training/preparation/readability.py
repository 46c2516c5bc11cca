"""Check that a tokenizer can read a run's texts."""

import logging
from collections.abc import Sequence

import numpy as np

from minbert_hf.data.examples import Examples, listed
from minbert_hf.data.sources import RawSources
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.texts import Row
from minbert_hf.model.tokenization import RowTokenizer

logger = logging.getLogger(__name__)

MULTILINGUAL_BACKBONE = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SAMPLED_ROWS = 500
SAMPLED_CHARACTERS = 2000  # of each text


def require_readable_sources(tokenize: RowTokenizer, raw: RawSources) -> None:
    """Check each source in `raw` whose rows the model will read with `tokenize`."""
    for sources in raw.values():
        for key, source in sources.items():
            if key != "test":
                require_readable(tokenize, source.rows, source.table)


def require_readable(tokenize: RowTokenizer, rows: Sequence[Row], source: str, reader: str = "backbone") -> None:
    """Refuse `rows` that are mostly unknown tokens, or that would mostly get no answer.

    Args:
        tokenize: The tokenizer in question.
        rows: Those of one source. An even sample of them is read.
        source: Its name, for the message.
        reader: Whose tokenizer it is, for the message.
    """
    sample = sample_of(rows)
    problems = tokenize.problems(sample)
    if problems.count("empty") > len(sample) / 2:
        raise MinBertError(f"Most texts of {source} are empty. Check that the right column is read as the text.")
    unknown = tokenize.unknown_share([text for row in sample for text in row])
    if unknown > 0.5 or problems.count("unreadable") > len(sample) / 2:
        raise MinBertError(
            f"The {reader}'s vocabulary does not know most of the text in {source}. "
            f"Start from a multilingual backbone, such as {MULTILINGUAL_BACKBONE} or FacebookAI/xlm-roberta-base."
        )


def sample_of(rows: Sequence[Row]) -> list[Row]:
    """The starts of some `rows`, at even intervals."""
    interval = len(rows) // SAMPLED_ROWS + 1
    return [tuple(text[:SAMPLED_CHARACTERS] for text in row) for row in rows[::interval]]


def answerable(tokenize: RowTokenizer, examples: Examples, source: str) -> Examples:
    """The `examples` of a `source` that `Predictor.predict` would answer. Only those are scored."""
    problems = tokenize.problems(examples.rows)
    unanswered = np.flatnonzero([problem is not None for problem in problems])
    if len(unanswered):
        rows = listed("row", examples.line_numbers[unanswered])
        logger.warning(f"{source}: {len(unanswered):,} are empty or unreadable, and are not scored ({rows}).")
    if len(unanswered) == len(examples):
        raise MinBertError(f"{source} has no row that the model can read.")
    return examples.without(unanswered)
