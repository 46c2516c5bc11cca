"""Texts in, answers out: texts -> token sequences -> a backend's logits -> the answers of the task's kind."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from transformers import PreTrainedTokenizerBase

from .backends import LOADERS, Backend, TorchBackend
from .configuration import MinBertConfig
from .errors import MinBertError, suggest
from .kinds import Answer
from .modeling import MinBertForMultitask
from .sequences import Sequences
from .spans import TokenLogits
from .tasks import Task
from .texts import Row, as_list, as_rows, is_pair
from .tokenization import Problem, RowTokenizer
from .vocabulary import complete_config, load_tokenizer

logger = logging.getLogger(__name__)

LOGITS_AT_ONCE = 1_000_000  # rows times classes, or tokens times tags
CHARACTERS_PER_TOKEN = 4  # roughly
DTYPES = {"auto": None, "float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}


class Predictor:
    """Serves every task of a model, and its embeddings. Results come in the order of the inputs.

    An input is a text, or for a pair task `(first, second)` or `{"text": ..., "text_pair": ...}`.

    Args:
        model: A torch model, or another backend.
        tokenizer: The model's own.
        batch_tokens: About how many tokens go through the encoder at once. By default it suits the device.
    """

    def __init__(
        self, model: MinBertForMultitask | Backend, tokenizer: PreTrainedTokenizerBase, batch_tokens: int | None = None
    ) -> None:
        self.backend = model if isinstance(model, Backend) else TorchBackend(model)
        if batch_tokens is not None:
            if batch_tokens < 1:
                raise MinBertError("`batch_tokens` must be at least 1.")
            self.backend.batch_tokens = batch_tokens
        self.config = self.backend.config
        self.tasks = self.config.all_tasks()
        self.tokenizer = tokenizer
        complete_config(self.config, tokenizer)
        self.row_tokenizer = RowTokenizer(tokenizer, self.config.max_tokens)
        self._told_of_truncation = False

    @classmethod
    def from_pretrained(
        cls,
        name: str | Path,
        device: str | None = None,
        batch_tokens: int | None = None,
        dtype: str | torch.dtype | None = None,
        **hub_options: Any,
    ) -> Self:
        """Load a model or an ONNX export.

        Args:
            name: A folder or a Hub repo.
            device: Such as `cpu` or `cuda:1`. By default it is the GPU, if there is one.
            batch_tokens: As for the constructor.
            dtype: `float16` or `bfloat16` is faster on a GPU, and keeps two or three digits. By default it is that of
                the weights, which training saves in `float32`.
            hub_options: `revision`, `token` and the like.
        """
        dtype_name = str(dtype or "auto").removeprefix("torch.")
        if dtype_name not in DTYPES:
            raise MinBertError(f"Unknown `dtype` {dtype!r}. {suggest(dtype_name, DTYPES)}")
        config = MinBertConfig.from_pretrained(name, **hub_options)
        if config.runtime not in LOADERS:
            raise MinBertError(f"{name} is an export, which only the `Predictor` of the minbert_hf package can load.")
        backend = LOADERS[config.runtime](name, config, device, DTYPES[dtype_name], **hub_options)
        return cls(backend, load_tokenizer(name, config, **hub_options), batch_tokens)

    @property
    def model(self) -> MinBertForMultitask:
        """The torch model."""
        return self.backend.torch_model("give its torch model")

    @property
    def max_tokens(self) -> int:
        """Longer inputs are cut to this many tokens. A task that `reads_whole` has windows of this size."""
        return self.row_tokenizer.max_tokens

    @property
    def max_embedded_tokens(self) -> int:
        """`embed` cuts a text to this many tokens."""
        return min(self.config.get_embedding().max_tokens or self.max_tokens, self.max_tokens)

    def task(self, name: str | None = None) -> Task:
        """The task of this `name`, or the model's default."""
        if name in self.tasks:
            return self.tasks[name]
        return self.config.get_task(name)

    def named_tasks(self, names: Sequence[str]) -> list[Task]:
        """The tasks of these `names`, which must all take the same inputs."""
        if isinstance(names, str) or not names or not all(isinstance(name, str) for name in names):
            raise MinBertError(f"`tasks` must be a list of one or more names, not {names!r:.80}.")
        first, *others = [self.task(name) for name in dict.fromkeys(names)]
        for other in others:
            if other.pair != first.pair:
                raise MinBertError(
                    f"Task {first.name!r} takes {first.takes}, and {other.name!r} {other.takes}. Ask for them apart."
                )
        return [first, *others]

    def tasks_that_take(self, pair: bool) -> list[Task]:
        """All tasks whose input is a `pair`, or else one text. It is an error if there is none."""
        default = self.task()
        fitting = [task for task in self.tasks.values() if task.pair == pair]
        if not fitting:
            raise MinBertError(f"Every task of this model takes {default.takes}.")
        return fitting

    def tasks_and_batch(self, inputs: Any, tasks: Sequence[str] | str) -> tuple[list[Task], Any]:
        """For the pipeline and the handler, whose `inputs` may be a single one, and whose `tasks` may be `"all"`.

        Returns:
            The tasks, and the inputs as a list.
        """
        if tasks != "all":
            named = self.named_tasks(tasks)
            return named, named[0].as_batch(inputs)
        # Two texts in a list are two inputs, unless no task could take them so.
        batch = min(self.tasks.values(), key=lambda task: task.pair, default=self.task()).as_batch(inputs)
        items = as_list(batch, "This takes a text, a pair or a list of these")
        return self.tasks_that_take(is_pair(items[0]) if items else self.task().pair), items

    def predict(self, task: str, inputs: Iterable[Any], top_k: int | None = None) -> list[Answer]:
        """Answer each input.

        Args:
            task: The task's name.
            inputs: Texts or pairs.
            top_k: Keep the probabilities of only this many classes, the likeliest first.

        Returns:
            For a classification, the `label`, its probability `score`, and the `probabilities` by class. For a
            multi-label task, the `labels` and the `probabilities`. For a regression, the `score`. For a span task,
            the `spans`, each with its `start`, `end`, `text`, `label` and `score`. An input that is empty or unreadable
            gets None for each of these, and a `problem`. An answer that comes from only the start of its input has
            `truncated`.
        """
        spec = self.task(task)
        rows = as_rows(inputs, spec.pair, f"Task {spec.name!r}")
        return self._answers([spec], rows, top_k)[spec.name]

    def predict_all(
        self, inputs: Iterable[Any], tasks: Sequence[str] | None = None, top_k: int | None = None
    ) -> list[dict[str, Answer]]:
        """Answer several tasks for each input, from one pass through the encoder.

        Args:
            inputs: Texts, or pairs.
            tasks: Their names. By default, all that take such inputs.
            top_k: As for `predict`.

        Returns:
            For each input, the answer of each task under its name.
        """
        specs, rows = self._tasks_and_rows(inputs, tasks)
        answers = self._answers(specs, rows, top_k)
        return [dict(zip(answers, row, strict=True)) for row in zip(*answers.values(), strict=True)]

    def logits(self, task: str, inputs: Iterable[Any]) -> np.ndarray:
        """The raw outputs of a `task` for `inputs`, also for empty ones.

        Returns:
            (inputs, classes), or (inputs, 1) for a score. For a span task, (inputs,) objects of type `TokenLogits`.
        """
        name = self.task(task).name
        return self.logits_all(inputs, [name])[name]

    def logits_all(self, inputs: Iterable[Any], tasks: Sequence[str] | None = None) -> dict[str, np.ndarray]:
        """As `logits`, by task and from one pass. `inputs` and `tasks` are as for `predict_all`."""
        specs, rows = self._tasks_and_rows(inputs, tasks)
        logits, _, _ = self._logits(specs, rows)
        return logits

    def embed(self, texts: Iterable[str], normalize: bool = False, prompt_name: str | None = None) -> np.ndarray:
        """Give (texts, size) sentence vectors: as the backbone defines them, or else the mean of each text's tokens.

        Args:
            texts: Each is cut at `max_embedded_tokens`.
            normalize: Scale each vector to length 1.
            prompt_name: One of the backbone's prompts, such as `query`, to put before each text.
        """
        tokens, is_cut = self.tokens_to_embed(texts, prompt_name)
        self._note_truncation(is_cut, self.max_embedded_tokens)
        distinct, indices = tokens.distinct()
        vectors = self.backend.embeddings(distinct)
        if normalize:
            vectors = F.normalize(vectors)
        return vectors.numpy()[indices]

    def tokens_to_embed(self, texts: Iterable[str], prompt_name: str | None) -> tuple[Sequences, np.ndarray]:
        """What `embed` reads of the `texts` under a `prompt_name`, and (texts,) whether each was cut."""
        plain = [text for (text,) in as_rows(texts, False, "`embed`")]
        prepared = self.config.get_embedding().prepared(plain, prompt_name)
        return self.row_tokenizer([(text,) for text in prepared], self.max_embedded_tokens)

    def problems(self, inputs: Iterable[Any], pair: bool = False) -> list[Problem | None]:
        """For each text, or with `pair` each pair: `empty` or `unreadable` if its numbers mean nothing; else None."""
        return self.row_tokenizer.problems(as_rows(inputs, pair, "`problems`"))

    def _tasks_and_rows(self, inputs: Iterable[Any], names: Sequence[str] | None) -> tuple[list[Task], list[Row]]:
        if names is not None:
            tasks = self.named_tasks(names)
            return tasks, as_rows(inputs, tasks[0].pair, f"Task {tasks[0].name!r}")
        items = as_list(inputs, "This takes a list of texts or of pairs")
        tasks = self.tasks_that_take(is_pair(items[0]) if items else self.task().pair)
        return tasks, as_rows(items, tasks[0].pair, "Going by its first input, this call")

    def _answers(self, tasks: list[Task], rows: list[Row], top_k: int | None) -> dict[str, list[Answer]]:
        if top_k is not None and (type(top_k) is not int or top_k < 1):
            raise MinBertError(f"`top_k` must be a whole number of at least 1, not {top_k!r}.")
        answers: dict[str, list[Answer]] = {task.name: [] for task in tasks}
        for chunk in _chunks(rows, tasks):
            logits, tokens, is_cut = self._logits(tasks, chunk)
            problems = self.row_tokenizer.problems(chunk, tokens)
            for task in tasks:
                own = task.output.answers(logits[task.name], top_k)
                for row in () if task.reads_whole else np.flatnonzero(is_cut):
                    own[row]["truncated"] = True
                for answer, problem in zip(own, problems, strict=True):
                    answers[task.name].append(_without_values(answer, problem) if problem else answer)
        return answers

    def _logits(self, tasks: list[Task], rows: list[Row]) -> tuple[dict[str, np.ndarray], Sequences, np.ndarray]:
        """The logits by task; the tokens of `rows` as truncation leaves them; and whether it cuts each."""
        if not any(task.reads_tokens for task in tasks):
            tokens, is_cut = self.row_tokenizer(rows)
            if not is_cut.any() or not any(task.reads_whole for task in tasks):
                self._note_truncation(is_cut, self.max_tokens)
                return {name: one.numpy() for name, one in self.backend.logits(tasks, tokens).items()}, tokens, is_cut

        texts = [text for (text,) in rows]
        windows = self.row_tokenizer.windows(texts)
        by_window = self.backend.logits(tasks, windows.sequences)
        logits = {}
        for task in tasks:
            values = by_window[task.name].numpy()
            if task.reads_tokens:
                by_text = windows.by_text(values[windows.slot_of_token])
                logits[task.name] = np.fromiter(map(TokenLogits, texts, windows.offsets_by_text, by_text), object)
            elif task.reads_whole:
                logits[task.name] = windows.pooled(values)
            else:
                logits[task.name] = values[windows.firsts]
                self._note_truncation(windows.counts > 1, self.max_tokens)
        return logits, windows.sequences[windows.firsts], windows.counts > 1

    def _note_truncation(self, is_cut: np.ndarray, limit: int) -> None:
        if is_cut.any() and not self._told_of_truncation:
            self._told_of_truncation = True
            logger.warning("Inputs of more than %d tokens are truncated to that length.", limit)


def _without_values(answer: Answer, problem: Problem) -> Answer:
    return {key: None for key in answer if key != "truncated"} | {"problem": problem}


def _chunks(rows: list[Row], tasks: list[Task]) -> Iterator[list[Row]]:
    """The `rows` in parts for which the `tasks` give about `LOGITS_AT_ONCE` numbers."""
    per_row = sum(task.output.size for task in tasks)
    per_token = sum(task.output.size for task in tasks if task.reads_tokens)
    chunk = []
    numbers = 0
    for row in rows:
        chunk.append(row)
        numbers += per_row + per_token * len(row[0]) // CHARACTERS_PER_TOKEN
        if numbers >= LOGITS_AT_ONCE:
            yield chunk
            chunk = []
            numbers = 0
    if chunk:
        yield chunk
