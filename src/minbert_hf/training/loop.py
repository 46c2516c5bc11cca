"""The training loop: step, evaluate, keep the best model, save checkpoints. Every process runs it."""

import logging
import math
import signal
import time
from collections.abc import Mapping

import torch
from safetensors.torch import load
from transformers.utils import SAFE_WEIGHTS_NAME

from minbert_hf.evaluation.record import DevScores, RunRecord
from minbert_hf.model.errors import MinBertError, OutOfMemory
from minbert_hf.model.predictor import Predictor
from minbert_hf.recipes.sections import Evaluation
from minbert_hf.storage.model_folder import save_model
from minbert_hf.training.allocator import keeping_freed_memory
from minbert_hf.training.folder.checkpoints import Checkpoint
from minbert_hf.training.folder.run_folder import RunFolder
from minbert_hf.training.interruption import Interrupted, StopSignals
from minbert_hf.training.plan import Batch
from minbert_hf.training.preparation.prepare import Prepared
from minbert_hf.training.processes import Processes
from minbert_hf.training.progress import ProgressReport
from minbert_hf.training.state import MeanLosses, State
from minbert_hf.training.step import Stepper, rows_by_loss
from minbert_hf.training.validation import Outputs, Validator

logger = logging.getLogger(__name__)


class Loop:
    """Trains a `prepared` run. Only the main one of the `processes` writes to the `folder`.

    Args:
        prepared: What to train. If its recipe has folds, it is not scored while it trains.
        folder: The run's.
        processes: All run this.
        fold: The number of the fold that this is, if it is one.
    """

    def __init__(self, prepared: Prepared, folder: RunFolder, processes: Processes, fold: int | None = None) -> None:
        recipe = prepared.recipe
        self.prepared = prepared
        self.recipe = recipe
        self.checkpoints = folder.checkpoints if fold is None else folder.fold_checkpoints(fold)
        self.folder = folder
        self.processes = processes
        self.record = prepared.record
        self.state = State()
        self.steps = len(prepared.plan)
        self.stepper = Stepper(prepared, processes)
        self.predictor = Predictor(self.stepper.cached_encoder or prepared.model, prepared.tokenizer)
        self.validator = Validator(self.predictor, recipe, processes)
        self.dev_samples = {name: dev.sample(recipe.evaluation.rows, seed=0) for name, dev in prepared.dev.items()}
        self.evaluation_steps = set() if recipe.evaluation.folds else _evaluation_steps(recipe.evaluation, self.steps)
        self.signals = StopSignals()
        self.is_time_to_save = False
        self.last_save_time = time.monotonic()
        self.last_step_time = time.monotonic()

    def make_steps(self) -> None:
        """Make those that remain. `finish` or `finish_with` then gives the record."""
        self._resume()
        progress = ProgressReport(self.steps, shown=self.processes.is_main)
        with self.signals, progress, keeping_freed_memory(self.processes.device):
            try:
                self._evaluate_if_due()  # the checkpoint may come from the middle of an evaluation
                while self.state.step < self.steps:
                    self.stepper(self.state)
                    self._count_time()
                    progress.update(self.state)
                    self._evaluate_if_due()
                    self._poll()
                    if self.is_time_to_save or self._is_checkpoint_step():
                        self._save_checkpoint()
            except Interrupted:
                self._save_checkpoint()
                raise

    def finish(self) -> RunRecord:
        """Score the best model on all dev rows."""
        # Read and not mapped: the file may be saved again below, and Windows cannot replace a mapped file.
        weights = self.processes.on_main(lambda: load((self.folder.path / SAFE_WEIGHTS_NAME).read_bytes()))
        self.prepared.model.load_state_dict(weights)
        self._say(f"Scoring the best model on {sum(map(len, self.prepared.dev.values())):,} dev rows.")
        record = self._scored_record(self.validator.outputs(self.prepared.dev))
        if self.validator.changes_model:
            self._save_model()
        return record

    def finish_with(self, outputs: Mapping[str, Outputs], seconds: float) -> RunRecord:
        """Save the last step's model, whose scores are those of the `outputs` of folds that took so many `seconds`."""
        train = self.validator.scores(self.prepared.train_samples, poll=lambda: None)
        record = self._scored_record(outputs)
        self._save_model()
        record.best = self._scores_now({name: result.score for name, result in record.results.items()}, train)
        record.history = [record.best]
        record.seconds = self.state.seconds + seconds
        self._report(record.best)
        return record

    def _resume(self) -> None:
        checkpoint = self.processes.on_main(self.checkpoints.latest)
        if checkpoint is None:
            return
        checkpoint.restore(self.stepper.network, self.stepper.optimizer)
        self.state = checkpoint.state
        if self.state.scaler:
            self.stepper.scaler.load_state_dict(self.state.scaler)
        if self.state.step > self.steps:
            self.state.step = self.steps
            self._say("No step of the corrected plan is left. For a model that is trained by it, start the run anew.")
        self._say(f"Continuing from step {self.state.step:,} of {self.steps:,}.")

    def _say(self, message: str) -> None:
        if self.processes.is_main:
            logger.info(message)

    def _count_time(self) -> None:
        now = time.monotonic()
        self.state.seconds += now - self.last_step_time
        self.last_step_time = now

    def _poll(self) -> None:
        """Stop if any process got a signal, and learn whether the main one finds it time to save."""
        minutes = self.recipe.checkpoint.every_minutes
        is_due = minutes is not None and time.monotonic() - self.last_save_time > 60 * minutes
        if is_due:  # the answer may come a step later, and must come once
            self.last_save_time = time.monotonic()
        signals = [self.signals.received == number for number in (signal.SIGINT, signal.SIGTERM)]
        interrupt, terminate, save = self.processes.vote([*signals, is_due and self.processes.is_main])
        if interrupt or terminate:
            raise Interrupted(signal.SIGINT if interrupt else signal.SIGTERM)
        self.is_time_to_save |= save

    def _is_checkpoint_step(self) -> bool:
        every = self.recipe.checkpoint.every_steps
        return self.state.step == self.steps or (every is not None and self.state.step % every == 0)

    def _save_checkpoint(self) -> None:
        self._require_finite_weights()
        self.state.scaler = self.stepper.scaler.state_dict()
        checkpoint = Checkpoint.of(self.state, self.stepper.network, self.stepper.optimizer)
        self.processes.on_main(lambda: self.checkpoints.save(checkpoint, self.recipe.checkpoint.keep))
        self.is_time_to_save = False
        self.last_save_time = time.monotonic()

    def _require_finite_weights(self) -> None:
        self.stepper.settle()
        if not torch.stack([weights.isfinite().all() for weights in self.stepper.parameters]).all():
            losses = ", ".join(self.state.recent.totals)
            raise MinBertError(
                f"The weights are not finite after step {self.state.step} ({losses}), and were not saved."
            )

    def _evaluate_if_due(self) -> None:
        state = self.state
        is_scored = self.record.best is not None and any(scores.step == state.step for scores in state.history)
        if state.step not in self.evaluation_steps or is_scored:
            return
        scores = self._evaluate()
        state.history = [*(earlier for earlier in state.history if earlier.step < state.step), scores]
        state.recent = MeanLosses()
        # The record's best, unlike the checkpoint's history, describes the weights that are in the folder.
        # Small dev sets often tie, and then the longer-trained model is the better bet.
        if self.record.best is None or scores.overall >= self.record.best.overall:
            self.record.best = scores
            self._save_model()
        self.record.history = state.history
        self.processes.on_main(lambda: self.record.write(self.folder.path))
        self._report(scores)

    def _evaluate(self) -> DevScores:
        self._require_finite_weights()
        try:
            dev = self.validator.scores(self.dev_samples, self._poll, fit_thresholds=True)
        except OutOfMemory:
            raise
        except MinBertError as error:
            raise MinBertError(f"After step {self.state.step}: {error} Try a lower `optimizer.lr`.") from None
        return self._scores_now(dev, self.validator.scores(self.prepared.train_samples, self._poll))

    def _scores_now(self, dev: dict[str, float], train: dict[str, float]) -> DevScores:
        return DevScores(
            step=self.state.step,
            tokens=self.state.tokens,
            epochs=self._epochs(),
            losses=self.state.recent.means(),
            dev=dev,
            train=train,
            overall=self.validator.overall(dev),
        )

    def _epochs(self) -> dict[str, float]:
        plan = self.prepared.plan
        counts = plan.rows_drawn(self.state.step)
        drawn = rows_by_loss(Batch(stream, plan.orders[stream][:count]) for stream, count in counts.items())
        return {name: drawn[name] / self.stepper.task_rows[name] for name in self.recipe.tasks}

    def _report(self, scores: DevScores) -> None:
        listed = ", ".join(f"{name} {score:.3f}" for name, score in scores.dev.items())
        best = " (best so far)" if scores == self.record.best else ""
        self._say(f"Step {scores.step:,}/{self.steps:,}: dev {listed}; overall {scores.overall:.3f}{best}")
        sections = {"loss": scores.losses, "dev": scores.dev, "train": scores.train}
        values = {f"{section}/{name}": value for section, part in sections.items() for name, value in part.items()}
        self.processes.accelerator.log(values | {"overall": scores.overall}, step=scores.step)

    def _save_model(self) -> None:
        self.processes.on_main(lambda: save_model(self.prepared.model, self.prepared.tokenizer, self.folder.path))

    def _scored_record(self, outputs: Mapping[str, Outputs]) -> RunRecord:
        results = self.validator.results(outputs)
        overall = self.validator.overall({name: result.score for name, result in results.items()})
        return self.record.model_copy(update={"results": results, "overall": overall, "seconds": self.state.seconds})


def _evaluation_steps(spec: Evaluation, steps: int) -> set[int]:
    """The steps after which the model is scored. The last one is always among them."""
    if spec.every_steps:
        return {*range(spec.every_steps, steps, spec.every_steps), steps}
    return {math.ceil(steps * part / spec.times) for part in range(1, spec.times + 1)}
