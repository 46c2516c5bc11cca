"""The loop in one process: what it learns, keeps and refuses."""

import errno
import json

import datasets
import numpy as np
import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file
from sklearn.metrics import f1_score
from support import tiny
from support.workers import fresh_python

from minbert_hf import MinBertError, MinBertModel, Predictor, Recipe, train
from minbert_hf.model.encoder import SelfAttention
from minbert_hf.training import checkpoints, objectives
from minbert_hf.training.step import Stepper
from minbert_hf.training.threshold import best_margin
from minbert_hf.training.validation import Validator


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def weights(folder):
    return load_file(folder / "model.safetensors")


def test_training_learns_and_the_folder_scores_as_recorded(fit, tmp_path, minbert):
    record = fit(
        "epochs=20", "dropout=0", "optimizer.lr=1e-2", "freeze=nothing", "evaluation.train_rows=20", "evaluation.rows=5"
    )
    assert record.results["sentiment"].score > 0.9
    assert all(record.history[-1].losses[task] < record.history[0].losses[task] for task in record.results)
    assert [point.epochs["sentiment"] for point in record.history] == [10, 20]
    assert record.history[-1].train.keys() == record.results.keys()
    assert record.overall == pytest.approx(np.mean([result.score for result in record.results.values()]))
    for task, scores in json.loads((tmp_path / "run/metrics.json").read_text())["tasks"].items():
        printed = minbert("evaluate", tmp_path / "run", tmp_path / f"{task}-dev.csv", "--task", task, "--json").out
        summary = json.loads(printed)
        assert summary.pop("unseen") == pytest.approx(scores, abs=1e-5)
        assert summary == pytest.approx({**scores, "rows": 13, "skipped": 0, "seen": 0}, abs=1e-5)
    assert Recipe.load(tmp_path / "run/recipe.yaml").epochs == 20
    assert (tmp_path / "run/model.safetensors").stat().st_mode == (tmp_path / "run/config.json").stat().st_mode


def test_the_best_model_is_kept_and_not_the_last(fit, tmp_path, monkeypatch):
    seen, means = [], iter([0.9, 0.9, 0.5, 0.0])

    def overall(self, scores):
        seen.append({name: tensor.clone() for name, tensor in self.predictor.model.state_dict().items()})
        return next(means)

    monkeypatch.setattr(Validator, "overall", overall)
    assert fit("evaluation.times=3").best.step == 12
    torch.testing.assert_close(weights(tmp_path / "run"), seen[1], atol=0, rtol=0)
    torch.testing.assert_close(seen[3], seen[1], atol=0, rtol=0)


def test_accumulation_equals_a_larger_batch(fit, tmp_path):
    shared = ["dropout=0", "tasks.paraphrase=null", "tasks.similarity=null", "epochs=1.9"]
    fit(*shared, "batch_size=12", output="large")
    fit(*shared, "batch_size=4", "gradient_accumulation=3", output="small")
    torch.testing.assert_close(weights(tmp_path / "small"), weights(tmp_path / "large"), atol=1e-5, rtol=0)


def test_activation_checkpointing_recomputes_each_layer_and_changes_no_weight(fit, tmp_path, monkeypatch):
    passes, forward = [], SelfAttention.forward
    monkeypatch.setattr(SelfAttention, "forward", lambda self, *a: passes.append(self.training) or forward(self, *a))
    steps = fit(output="plain").steps
    assert sum(passes) == steps * tiny.SIZES["num_hidden_layers"]
    passes.clear()
    fit("activation_checkpointing=true", output="recomputed")
    assert sum(passes) == 2 * steps * tiny.SIZES["num_hidden_layers"]
    torch.testing.assert_close(weights(tmp_path / "recomputed"), weights(tmp_path / "plain"), atol=1e-6, rtol=0)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_follows_full_precision(fit, tmp_path, precision):
    shared = ["dropout=0", "sampling=mixed", "optimizer.pcgrad=true", "objectives={e: {loss: cosent}, m: {loss: mlm}}"]
    full, half = fit(*shared, output="full"), fit(*shared, f"precision={precision}")
    assert half.history[-1].losses == pytest.approx(full.history[-1].losses, rel=0.15)
    assert half.history[-1].losses != full.history[-1].losses
    assert {tensor.dtype for tensor in weights(tmp_path / "run").values()} == {torch.float32}


@pytest.mark.parametrize(
    ("freeze", "moving"),
    [
        ("nothing", ["embeddings", "layer.0", "layer.1"]),
        ("auto", ["layer.0", "layer.1"]),
        (1, ["layer.1"]),
        ("encoder", []),
    ],
)
def test_frozen_parts_stay(fit, tmp_path, backbones, freeze, moving):
    fit(f"freeze={freeze}")
    before, after = (
        MinBertModel.from_pretrained(folder).state_dict() for folder in (backbones["bert"], tmp_path / "run")
    )
    changed = " ".join(name for name in before if not torch.equal(before[name], after[name]))
    assert [part for part in ("embeddings", "layer.0", "layer.1") if part in changed] == moving


def test_layers_and_max_length_shape_the_saved_model(fit, tmp_path):
    fit("layers=1", "max_length=10")
    predictor = Predictor.from_pretrained(tmp_path / "run")
    assert (len(predictor.model.bert.encoder.layer), predictor.max_tokens) == (1, 10)


def test_tensorboard_gets_the_scores(fit, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    record = fit("trackers=tensorboard")
    logged = EventAccumulator(str(tmp_path / "run/logs/minbert")).Reload().Scalars("dev/sentiment")
    assert [event.value for event in logged] == pytest.approx([point.dev["sentiment"] for point in record.history])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trackers=tensorbord", "Did you mean 'tensorboard'"),
        ("layers=3", "the backbone has 2"),
        ("freeze=2", "freeze=encoder"),
        ("max_length=65", "at most 64"),
        ("tasks.sentiment.labels=[bad, good]", "line 3: the label 'fine'"),
        ("tasks.sentiment.train.labelled=false", "at least two different labels"),
        ("objectives.e={loss: cosent, tasks: sentiment}", "needs pairs"),
        ("data_dir=/no/such/folder", "is not a folder"),
    ],
)
def test_a_mistake_is_reported_before_the_folder_is_made(fit, tmp_path, override, message):
    with pytest.raises(MinBertError, match=message):
        fit(override)
    assert not (tmp_path / "run").exists()


def test_an_earlier_run_is_never_overwritten_unasked(fit, tmp_path):
    first = fit()
    (tmp_path / "run/notes.txt").write_text("mine")
    before = contents(tmp_path / "run")
    assert fit("checkpoint.keep=5") == first
    with pytest.raises(MinBertError, match=r"optimizer\.lr was null and is now 0\.1; seed was 0 and is now 1\."):
        fit("seed=1", "optimizer.lr=0.1")
    with pytest.raises(MinBertError, match="the backbone has 2"):
        fit("layers=9", overwrite=True)
    with pytest.raises(MinBertError, match="this run starts from"):
        fit(f"backbone={tmp_path / 'run'}", overwrite=True)
    with (tmp_path / "paraphrase-train.csv").open("a") as file:
        file.write("cat,dog,same\n")
    with pytest.raises(MinBertError, match=r"other data: paraphrase\.train \(paraphrase-train\.csv\) changed"):
        fit()
    assert contents(tmp_path / "run") == before

    assert list(fit("tasks.sentiment=null", overwrite=True).results) == ["paraphrase", "similarity"]
    assert (tmp_path / "run/notes.txt").read_text() == "mine"
    assert not (tmp_path / "run/plots/confusion-sentiment.png").exists()


def test_a_folder_of_other_files_or_of_a_live_run_is_refused(fit, tmp_path):
    with pytest.raises(MinBertError, match="not a run's"):
        fit(output=".", overwrite=True)
    with pytest.raises(MinBertError, match="not a writable folder"):
        fit(output="recipe.yaml/run")
    with FileLock(tmp_path / "run/.lock"), pytest.raises(MinBertError, match="Another run"):
        fit()


@pytest.mark.parametrize(
    "saver", ["minbert_hf.training.checkpoints.save_file", "transformers.modeling_utils.safe_save_file"]
)
def test_a_full_disk_leaves_the_last_checkpoint_and_the_best_model(fit, tmp_path, monkeypatch, saver):
    overrides, save, calls = ["checkpoint.every_steps=3", "evaluation.every_steps=4"], checkpoints.save_file, []
    monkeypatch.setattr(Validator, "overall", lambda self, scores: sum(scores.values()) + 10 * len(calls))

    def fill_up(tensors, path, metadata):
        calls.append(path)
        save(tensors, path, metadata)
        if len(calls) == 3:
            with open(path, "r+b") as file:  # noqa: PTH123
                file.truncate(100)
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(saver, fill_up)
    with pytest.raises(MinBertError, match="No space left"):
        fit(*overrides)
    assert checkpoints.Checkpoints(tmp_path / "run/checkpoints").latest().state.step in (6, 9)
    assert Predictor.from_pretrained(tmp_path / "run").predict("sentiment", ["a film"])
    assert not list(tmp_path.rglob(".partial-*"))
    assert fit(*overrides).finished


def test_checkpoints_come_by_time_and_are_bounded(fit, tmp_path, monkeypatch):
    kept, step = [], Stepper.__call__

    def watch(self, state):
        kept.append([int(path.stem[5:]) for path in sorted(tmp_path.glob("run/checkpoints/step-*"))])
        step(self, state)

    monkeypatch.setattr(Stepper, "__call__", watch)
    fit("checkpoint.every_minutes=1e-9", "checkpoint.keep=3")
    assert kept[:6] == [[], [1], [1, 2], [1, 2, 3], [2, 3, 4], [3, 4, 5]]
    assert not (tmp_path / "run/checkpoints").exists()


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_non_finite_loss_stops_the_run_and_reaches_no_weights(fit, tmp_path, monkeypatch, precision):
    loss, calls = objectives.task_loss, []

    def spoil(task, *arguments, **options):
        calls.append(task.name)
        return loss(task, *arguments, **options) * (torch.nan if len(calls) == 11 else 1)

    monkeypatch.setattr(objectives, "task_loss", spoil)
    with pytest.raises(MinBertError, match="loss of paraphrase is not finite at step 11"):
        fit("checkpoint.every_steps=1", f"precision={precision}")
    saved = [load_file(path) for path in (tmp_path / "run").rglob("*.safetensors")]
    assert len(saved) == 3
    assert all(tensor.isfinite().all() for tensors in saved for tensor in tensors.values())


def own_task(**options):
    rows = [{"text": " ".join(row[:2]), "label": row[2]} for row in tiny.corpus(60, seed=9)["paraphrase"][1:]]
    return {"my task/1.0": {"train": datasets.Dataset.from_list(rows), **options}}


def test_a_new_head_leaves_the_old_answers_unchanged(any_model, tmp_path):
    recipe = Recipe(backbone=str(any_model), tasks=own_task(), epochs=2)
    assert train(recipe, tmp_path) == train(recipe, tmp_path)
    old, new = Predictor.from_pretrained(any_model), Predictor.from_pretrained(tmp_path)
    assert list(new.tasks) == [*old.tasks, "my task/1.0"]
    for name, task in old.tasks.items():
        assert new.predict(name, tiny.inputs_for(task)) == old.predict(name, tiny.inputs_for(task))


def test_training_goes_on_from_a_models_own_heads(models, fit, tmp_path):
    start = models["siamese"]
    fit(f"backbone={start}", "optimizer.lr=1e-7")
    torch.testing.assert_close(weights(tmp_path / "run"), weights(start), atol=1e-5, rtol=0)
    with pytest.raises(MinBertError, match="Give this task a new name"):
        fit(f"backbone={start}", "tasks.sentiment.labels=[good, fine, bad]", output="other")


@pytest.mark.parametrize("head", [[], ["tasks.paraphrase.encoding=siamese", "tasks.paraphrase.head=cosine"]])
def test_a_tuned_threshold_is_part_of_the_saved_model(fit, tmp_path, minbert, head):
    shared = [*head, "tasks.paraphrase.metric=macro_f1"]
    plain, tuned = fit(*shared, output="plain"), fit(*shared, "tasks.paraphrase.tune_threshold=true")
    assert tuned.results["paraphrase"].score > plain.results["paraphrase"].score
    printed = minbert(
        "evaluate", tmp_path / "run", tmp_path / "paraphrase-dev.csv", "--task", "paraphrase", "--json"
    ).out
    assert json.loads(printed)["macro_f1"] == tuned.results["paraphrase"].score


@pytest.mark.parametrize(("metric", "average"), [("accuracy", "micro"), ("f1", "binary"), ("macro_f1", "macro")])
def test_the_threshold_is_the_best_of_all(metric, average):
    random = np.random.default_rng(0)
    labels = (random.random(80) < 0.2).astype(int)
    margins = (labels + random.normal(size=80) - 3).round(1)
    best = max(f1_score(labels, margins > cut, average=average) for cut in [-99, *margins])
    assert f1_score(labels, margins + best_margin(margins, labels, metric) > 0, average=average) == pytest.approx(best)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_gpu_trains_in_mixed_precision_and_agrees_with_the_cpu(recipe_file, tmp_path, gpu_environment, compiled):
    command, folder = ("-c", "from minbert_hf.cli import main; main()"), tmp_path / "run"
    overrides = [
        "epochs=20",
        "dropout=0",
        "optimizer.lr=1e-2",
        "freeze=nothing",
        "precision=auto",
        f"compile={compiled}",
    ]
    fresh_python(*command, "train", recipe_file, "--output", folder, *overrides, environment=gpu_environment)
    assert json.loads((folder / "metrics.json").read_text())["tasks"]["sentiment"]["accuracy"] > 0.9
    predict = (*command, "predict", folder, tmp_path / "similarity-dev.csv", "--task", "similarity", "--device")
    printed = (fresh_python(*predict, device, environment=gpu_environment).stdout for device in ("cuda", "cpu"))
    gpu, cpu = ([json.loads(line)["score"] for line in lines.splitlines()] for lines in printed)
    assert gpu == pytest.approx(cpu, abs=1e-3)
