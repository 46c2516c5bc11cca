"""The texts and the models that the benchmarks run on."""

import csv
import random
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

from transformers import BertConfig, BertModel, BertTokenizer

from minbert_hf import MinBertConfig, MinBertForMultitask, Task
from minbert_hf.data.reading import read_texts
from minbert_hf.model.texts import Row
from minbert_hf.model.vocabulary import load_tokenizer
from minbert_hf.recipes.loading import SAMPLE_FOLDER
from minbert_hf.storage.model_folder import save_model
from minbert_hf.tables.files import open_table

TASKS = [Task("pair", labels=["no", "yes"], pair=True), Task("text", labels=["no", "yes"])]
LENGTHS = {"short": 0.0, "mixed": 0.1, "long": 1.0}  # the share of long texts
LEARNT_VOCABULARY = 15_000
TINY = {"num_hidden_layers": 1, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}


@dataclass(frozen=True)
class Texts:
    pairs: list[Row]
    short: list[str]
    long: list[str]

    @classmethod
    def read(cls, data_dir: Path | None) -> Self:
        """The course's unlabelled test files, on which nothing was tuned; or else the package's sample."""
        if data_dir:
            pairs, short, long = (
                rows_of(data_dir / f"{name}-test-student.csv") for name in ("quora", "ids-sst", "ids-cfimdb")
            )
            return cls(pairs, [text for (text,) in short], [text for (text,) in long])
        pairs, short = (rows_of(SAMPLE_FOLDER / f"{name}-train.tsv") for name in ("paraphrase", "sentiment"))
        texts = [text for (text,) in short]
        return cls(pairs, texts, [" ".join(texts[start : start + 16]) for start in range(len(texts))])

    def numbered(self, length: str, count: int) -> Iterable[str]:
        """Each begins with its number, so that no text is answered from a repeat."""
        draw = random.Random(0)
        for number in range(count):
            yield f"{number} {draw.choice(self.long if draw.random() < LENGTHS[length] else self.short)}"

    def numbered_pairs(self, length: str, count: int) -> Iterable[Row]:
        texts = iter(self.numbered(length, 2 * count))
        return (tuple(islice(texts, 2)) for _ in range(count))


def rows_of(path: Path) -> list[Row]:
    """The distinct rows, shuffled."""
    with open_table(path) as table:
        rows = list(dict.fromkeys(read_texts(table)))
    return random.Random(0).sample(rows, len(rows))


def write_rows(path: Path, rows: Iterable[Row], pair: bool = True) -> Path:
    """With the labels of `TASKS` in turn."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow([*("text", "text_pair")[: 1 + pair], "label"])
        writer.writerows((*row, ("no", "yes")[number % 2]) for number, row in enumerate(rows))
    return path


def save_untrained(backbone: str, folder: Path, tiny: bool = False, tasks: list[Task] = TASKS) -> Path:
    """The backbone with new heads. A tiny model keeps only its tokenizer, and so shows what surrounds the encoder."""
    config = MinBertConfig.from_pretrained(backbone, tasks=tasks, **(TINY if tiny else {}))
    model = MinBertForMultitask(config) if tiny else MinBertForMultitask.from_pretrained(backbone, config=config)
    tokenizer = load_tokenizer(backbone, config)
    model.config.sep_token_id = tokenizer.sep_token_id
    save_model(model, tokenizer, folder)
    return folder


def save_random_backbone(texts: Texts, folder: Path) -> Path:
    """bert-base's sizes with random weights. Its vocabulary gives the `texts` about as many tokens."""
    config = BertConfig()
    corpus = [*texts.short, *texts.long, *(text for pair in texts.pairs for text in pair)]
    tokenizer = BertTokenizer(model_max_length=config.max_position_embeddings)
    tokenizer.train_new_from_iterator(corpus, LEARNT_VOCABULARY, show_progress=False).save_pretrained(folder)
    BertModel(config).save_pretrained(folder)
    return folder
