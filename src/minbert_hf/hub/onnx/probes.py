"""Texts on which an export is calibrated and checked, and how well it agrees with the model on them."""

import random
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from scipy.special import softmax

from minbert_hf.data.examples import RawExamples
from minbert_hf.data.sources import open_input
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.sequences import Sequences
from minbert_hf.model.tokenization import Row, RowTokenizer
from minbert_hf.recipes.layers import SAMPLE_FOLDER
from minbert_hf.recipes.sections import Columns

MOST_ROWS = 400


@dataclass(frozen=True)
class Probes:
    texts: list[str]
    pairs: list[Row]

    @classmethod
    def read(cls, sample: str | Path | None, encoding: str) -> tuple[Self, Self]:
        """Two halves of the user's table, or of the package's own sample: to calibrate on, and to check on."""
        rows: list[Row] = []
        for file in [sample] if sample else sorted(SAMPLE_FOLDER.glob("*.tsv")):
            with open_input(str(file), Columns(), encoding if sample else "utf-8") as table:
                rows += RawExamples.read(table, Columns(), None, None).rows
        rows = list(dict.fromkeys(rows))
        if len(rows) < 2:
            raise MinBertError(f"{sample} needs at least two different rows.")
        rows = random.Random(0).sample(rows, min(len(rows), MOST_ROWS))
        return cls.of(rows[0::2]), cls.of(rows[1::2])

    @classmethod
    def of(cls, rows: list[Row]) -> Self:
        texts = [row[0] for row in rows]
        neighbours: list[Row] = list(zip(texts, texts[1:] + texts[:1], strict=True))
        return cls(texts, [row for row in rows if len(row) == 2] or neighbours)

    def for_calibration(self, predictor: Predictor) -> Sequences:
        """With rows of the full length, and of random words: later texts may be longer, or in another language."""
        tokenizer, longest = predictor.tokenizer, predictor.max_tokens
        words = np.random.default_rng(0).integers(len(tokenizer), size=(16, 32)).tolist()
        texts = [*self.texts, " ".join(self.texts[:longest]), *tokenizer.batch_decode(words), ""]
        return RowTokenizer(tokenizer, longest)([*((text,) for text in texts), *self.pairs])[0]

    def agreement(self, model: Predictor, export: Predictor) -> tuple[dict[str, dict[str, float]], dict[str, float]]:
        """For each task, then for the embeddings. A difference is in probability, or in shares of a score's range."""
        tasks = {}
        for name, task in model.tasks.items():
            exact, exported = (one.logits(name, self.pairs if task.pair else self.texts) for one in (model, export))
            if task.range:
                differences, labels = np.abs(exact - exported) / (task.range[1] - task.range[0]), {}
            else:
                differences = np.abs(softmax(exact, 1) - softmax(exported, 1)).max(1)
                labels = {"same_label": float((exact.argmax(1) == exported.argmax(1)).mean())}
            spread = {"mean_difference": float(differences.mean()), "largest_difference": float(differences.max())}
            tasks[name] = {"rows": len(exact), **labels, **spread}
        cosines = (model.embed(self.texts, normalize=True) * export.embed(self.texts, normalize=True)).sum(1)
        embeddings = {"rows": len(cosines), "mean_cosine": float(cosines.mean()), "lowest_cosine": float(cosines.min())}
        return tasks, embeddings
