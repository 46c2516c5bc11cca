"""`pipeline("minbert", model=...)`: every task of a model behind the transformers pipeline interface."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from transformers import Pipeline

from minbert_hf.model.errors import MinBertError
from minbert_hf.model.predictor import Predictor


class MultitaskPipeline(Pipeline):
    """`pipe(inputs, task="paraphrase")` gives a list with one answer for each input, as `Predictor.predict` does."""

    _load_tokenizer = True
    _load_processor = _load_image_processor = _load_feature_extractor = _load_video_processor = False

    @cached_property
    def predictor(self) -> Predictor:
        """It does all the work."""
        if self.model.config.model_type != "minbert":
            raise MinBertError(f"The minbert pipeline needs a minbert model, not {self.model.config.model_type!r}.")
        return Predictor(self.model, self.tokenizer)

    def __call__(
        self,
        inputs: Any,
        task: str | None = None,
        batch_size: int | None = None,
        top_k: int | None = None,
        tasks: Sequence[str] | str | None = None,
    ) -> list[dict[str, Any]]:
        """Answer one input, or a list of them.

        Args:
            inputs: Texts or pairs.
            task: The one task that answers; by default the model's first.
            batch_size: Has no effect, since the predictor makes its batches by tokens.
            top_k: As for `Predictor.predict`.
            tasks: In place of `task`, several names or `"all"`. The answers are then those of `Predictor.predict_all`.
        """
        if tasks is None:
            name = self.predictor.task(task).name
            return self.postprocess(self._forward(self.preprocess(inputs, name), name, top_k))
        if task is not None:
            raise MinBertError("Pass `task` or `tasks`, not both.")
        chosen, batch = self.predictor.tasks_and_batch(inputs, tasks)
        return self.predictor.predict_all(batch, [one.name for one in chosen], top_k)

    def _sanitize_parameters(self, **unknown: Any) -> tuple[dict, dict, dict]:
        if unknown:
            raise MinBertError(f"The minbert pipeline has no option {next(iter(unknown))!r}.")
        return {}, {}, {}

    def preprocess(self, inputs: Any, task: str) -> Any:
        """The `inputs` as a list, also if a single one was given for `task`."""
        return self.predictor.tasks[task].as_batch(inputs)

    def _forward(self, inputs: Any, task: str, top_k: int | None) -> list[dict[str, Any]]:
        return self.predictor.predict(task, inputs, top_k)

    def postprocess(self, answers: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """The predictor's `answers` need no more work."""
        return answers

    def save_pretrained(self, save_directory: str | Path, **kwargs: Any) -> None:
        """Save the model and the tokenizer.

        The base class would add `custom_pipelines` to the config, after which every pipeline demands trust.
        """
        self.model.save_pretrained(save_directory, **kwargs)
        self.tokenizer.save_pretrained(save_directory)
