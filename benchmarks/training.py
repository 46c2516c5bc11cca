"""Full fine-tuning: our step against `transformers.Trainer`, and against bare matrix products."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from harness import Implementation, Setting, Work
from inputs import write_rows
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments
from transformers.trainer_callback import PrinterCallback
from transformers.trainer_pt_utils import get_length_grouped_indices

from minbert_hf import Recipe
from minbert_hf.model.linear import PREFERS_ONEDNN, onednn_linear
from minbert_hf.training.allocator import keeping_freed_memory
from minbert_hf.training.precision import DTYPES, choose_dtype
from minbert_hf.training.preparation.prepare import prepare
from minbert_hf.training.processes import Processes
from minbert_hf.training.state import State
from minbert_hf.training.step import Stepper

BATCH = 32
LARGE_BATCH = 256  # on a GPU
GPU_STEPS = 100  # in a round
TRAINED_SHARE = 3 / 8  # of the rows that a round of serving answers, so that both take about as long

WHOLE_RUN = ExitStack()  # what `train` holds from its first step to its last


def steps_of(recipe: Recipe, steps: int, device: str) -> Work:
    processes = Processes([], Path(), device)
    step, state = Stepper(prepare(recipe, processes.device), processes), State()
    WHOLE_RUN.enter_context(keeping_freed_memory(processes.device))

    def work() -> int:
        before = state.tokens
        for _ in range(steps):
            step(state)
        step.settle()
        return state.tokens - before

    return work


def ours(setting: Setting, precision: str, batch: int = BATCH, compile: bool = False) -> Work:
    rows = write_rows(setting.folder / f"rows-{precision}-{compile}.csv", setting.pairs)
    task, backbone = {"train": rows, "dev_fraction": 0.001}, str(setting.folder / "model")
    options = {
        "defaults": "plain",
        "freeze": "nothing",
        "batch_size": batch,
        "epochs": 1000,
        "precision": precision,
        "compile": compile,
    }
    return steps_of(Recipe(backbone=backbone, tasks={"pair": task}, **options), steps_in(setting), setting.device)


def steps_in(setting: Setting) -> int:
    return GPU_STEPS if setting.device == "cuda" else round(setting.rows * TRAINED_SHARE / BATCH)


def stock_arguments(folder: Path, precision: str, device: str, batch: int = BATCH, **options: Any) -> TrainingArguments:
    quiet = {"save_strategy": "no", "logging_strategy": "no", "report_to": [], "disable_tqdm": True}
    hardware = {"bf16": precision == "bf16", "use_cpu": device == "cpu"}
    return TrainingArguments(folder / "trainer", per_device_train_batch_size=batch, **quiet, **hardware, **options)


def trainer(setting: Setting, precision: str, grouped: bool, batch: int = BATCH) -> Work:
    """A round is a few batches, spread evenly over the order in which the Trainer would go through all pairs."""
    tokenizer = AutoTokenizer.from_pretrained(setting.stock)
    model = AutoModelForSequenceClassification.from_pretrained(setting.stock)
    label = 0.0 if model.config.num_labels == 1 else 0
    rows = [{**tokenizer([pair], truncation=True)} for pair in setting.pairs]
    rows = [{name: values[0] for name, values in row.items()} | {"label": label} for row in rows]
    lengths, random = [len(row["input_ids"]) for row in rows], torch.Generator().manual_seed(0)
    order = torch.randperm(len(rows), generator=random).tolist()
    if grouped:
        order = get_length_grouped_indices(lengths, batch, mega_batch_mult=50, generator=random)
    steps, batches = steps_in(setting), len(rows) // batch
    starts = [batch * int((step + 0.5) * batches / steps) for step in range(steps)]
    chosen = [row for start in starts for row in order[start : start + batch]]
    options = {"num_train_epochs": 1, "train_sampling_strategy": "sequential", "lr_scheduler_type": "constant"}
    arguments = stock_arguments(setting.folder, precision, setting.device, batch, **options)
    optimizer = torch.optim.AdamW(model.to(setting.device).parameters(), lr=5e-5, fused=True)
    dataset = [rows[row] for row in chosen]
    stock = Trainer(model, arguments, train_dataset=dataset, processing_class=tokenizer, optimizers=(optimizer, None))
    stock.remove_callback(PrinterCallback)

    def work() -> int:
        stock.train()
        return sum(lengths[row] for row in chosen)

    return work


def hardware_limit(setting: Setting, precision: str) -> Work:
    """Tokens whose linear layers, at 6 operations a weight, cost as much as these large matrix products.

    In float32 they are by the faster of PyTorch's two libraries, whichever the training step uses.
    """
    config = AutoConfig.from_pretrained(setting.folder / "model")
    weights = config.num_hidden_layers * config.hidden_size * (4 * config.hidden_size + 2 * config.intermediate_size)
    size = 8192 if setting.device == "cuda" else 2048
    matrix = torch.randn(size, size, device=setting.device, dtype=DTYPES[precision])

    multiply = onednn_linear if PREFERS_ONEDNN and matrix.is_cpu and precision == "fp32" else torch.nn.functional.linear

    def work() -> int:
        for _ in range(10):
            multiply(matrix, matrix, None)
        return round(10 * 2 * size**3 / (6 * weights))

    return work


def default_precision(device: str) -> str:
    return "bf16" if choose_dtype("auto", torch.device(device)) == torch.bfloat16 else "fp32"


def comparisons(device: str) -> dict[str, dict[str, Implementation]]:
    """By title. A GPU has two batch sizes, and a CPU up to two precisions."""
    best = default_precision(device)
    if device == "cuda":
        return {f"training, {best}, batches of {size}": implementations(best, size) for size in (BATCH, LARGE_BATCH)}
    return {f"training, {precision}": implementations(precision) for precision in dict.fromkeys([best, "fp32"])}


def implementations(precision: str, batch: int = BATCH) -> dict[str, Implementation]:
    compiled = partial(ours, precision=precision, batch=batch, compile=True)
    return {
        "minbert": partial(ours, precision=precision, batch=batch),
        **({"minbert, compiled": compiled} if batch == LARGE_BATCH else {}),
        "Trainer, default batching": partial(trainer, precision=precision, batch=batch, grouped=False),
        "Trainer, grouped by length": partial(trainer, precision=precision, batch=batch, grouped=True),
        "hardware limit: matrix products alone": partial(hardware_limit, precision=precision),
    }
