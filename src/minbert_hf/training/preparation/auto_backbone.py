"""What `backbone: auto` chooses, from the language and the size of a recipe's tables."""

import logging
import re

import torch

from minbert_hf.data.sources import RawSources
from minbert_hf.model.configuration import MinBertConfig
from minbert_hf.model.vocabulary import load_tokenizer
from minbert_hf.training.preparation.readability import MULTILINGUAL_BACKBONE, sample_of

logger = logging.getLogger(__name__)

# Each for English, and for all other languages.
SMALL_BACKBONES = ("sentence-transformers/all-MiniLM-L6-v2", MULTILINGUAL_BACKBONE)
LARGE_BACKBONES = ("FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base")

WORD = re.compile(r"[^\W\d_]{3,}")  # shorter ones are in the vocabulary whatever their language
NOT_PROSE = re.compile(r"\S*[@/#&]\S*")  # addresses, handles and tags
ENGLISH_SHARE = 0.65  # of the words, that an English vocabulary has whole
# A large encoder repays its time from so many rows, and from so many for each distinct label.
MANY_ROWS = 5000
MANY_ROWS_FOR_A_LABEL = 500
MOST_ROWS_ON_A_CPU = 20_000


def choose_backbone(raw: RawSources, device: torch.device) -> str:
    """The backbone for these `raw` rows on a `device`. The reason is logged."""
    tables = [sources["train"] for sources in raw.values()]
    share = min(english_share([text for row in sample_of(table.rows) for text in row]) for table in tables)
    is_english = share >= ENGLISH_SHARE
    rows = max(len(table.rows) for table in tables)
    labels = max(len(set(map(str, table.cells))) for table in tables)

    backbones = SMALL_BACKBONES
    if rows < max(MANY_ROWS, MANY_ROWS_FOR_A_LABEL * labels):
        size = f"{rows:,} rows are best served by a small encoder that already gives sentence vectors"
    elif rows > MOST_ROWS_ON_A_CPU and device.type == "cpu":
        size = f"a large encoder would take hours for {rows:,} rows on a CPU"
    else:
        backbones = LARGE_BACKBONES
        size = f"{rows:,} rows are enough to teach a large encoder"
    backbone = backbones[0] if is_english else backbones[1]
    language = "English" if is_english else "not only English"
    logger.info(f"Backbone: {backbone}. The texts are {language} ({share:.0%} English words), and {size}.")
    return backbone


def english_share(texts: list[str]) -> float:
    """How many of the words in `texts` the small English backbone has whole in its vocabulary."""
    name = SMALL_BACKBONES[0]
    vocabulary = load_tokenizer(name, MinBertConfig.from_pretrained(name)).get_vocab()
    words = [word for text in texts for word in WORD.findall(NOT_PROSE.sub(" ", text).lower())]
    return sum(word in vocabulary for word in words) / max(len(words), 1)
