"""Texts on which an export is calibrated and checked, and how well it agrees with the model on them."""

import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from minbert_hf.data.reading import read_texts
from minbert_hf.evaluation.kinds import scorer_of
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.predictor import Predictor
from minbert_hf.model.sequences import Sequences
from minbert_hf.model.texts import Row
from minbert_hf.recipes.loading import SAMPLE_FOLDER
from minbert_hf.recipes.sections import Columns
from minbert_hf.tables.sources import open_input

MOST_ROWS = 400


@dataclass(frozen=True)
class Probes:
    """Inputs for the tasks that read one text, and for those that read pairs."""

    texts: list[str]
    pairs: list[Row]

    @classmethod
    def read(cls, sample: str | Path | None, encoding: str) -> tuple[Self, Self]:
        """Two halves of the table `sample`, or of the package's own: to calibrate on, and to check on."""
        files = {sample: encoding} if sample else dict.fromkeys(sorted(SAMPLE_FOLDER.glob("*.tsv")), "utf-8")
        rows: list[Row] = []
        for file, its_encoding in files.items():
            with open_input(str(file), Columns(), its_encoding) as table:
                rows += read_texts(table)
        rows = list(dict.fromkeys(rows))
        if len(rows) < 2:
            raise MinBertError(f"{sample} needs at least two different rows.")
        rows = random.Random(0).sample(rows, min(len(rows), MOST_ROWS))
        return cls.of(rows[0::2]), cls.of(rows[1::2])

    @classmethod
    def of(cls, rows: list[Row]) -> Self:
        """If the `rows` hold no pair, each text is paired with the next."""
        texts = [row[0] for row in rows]
        neighbours: list[Row] = list(zip(texts, texts[1:] + texts[:1], strict=True))
        return cls(texts, [row for row in rows if len(row) == 2] or neighbours)

    def for_calibration(self, predictor: Predictor) -> Sequences:
        """The tokens for `predictor`, with a row of its full length and some of random words.

        Later texts may be longer than the sample's, or in another language.
        """
        random_ids = np.random.default_rng(0).integers(len(predictor.tokenizer), size=(16, 32)).tolist()
        longest = " ".join(self.texts[: predictor.max_tokens])
        texts = [*self.texts, longest, *predictor.tokenizer.batch_decode(random_ids), ""]
        tokens, _ = predictor.row_tokenizer([*((text,) for text in texts), *self.pairs])
        return tokens

    def agreement(self, model: Predictor, export: Predictor) -> dict[str, Any]:
        """How close `export` is to `model`: under `tasks` for each task, and under `embeddings`."""
        tasks = {}
        for name, task in model.tasks.items():
            inputs = self.pairs if task.pair else self.texts
            values = scorer_of(task).agreement(model.logits(name, inputs), export.logits(name, inputs))
            tasks[name] = {"rows": len(inputs), **values}
        cosines = (model.embed(self.texts, normalize=True) * export.embed(self.texts, normalize=True)).sum(1)
        embeddings = {"rows": len(cosines), "mean_cosine": float(cosines.mean()), "lowest_cosine": float(cosines.min())}
        return {"tasks": tasks, "embeddings": embeddings}
