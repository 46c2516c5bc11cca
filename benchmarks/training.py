"""Full fine-tuning in batches of 32: our step against `transformers.Trainer`, and against bare matrix products."""

import csv
from functools import partial

import torch
from harness import Contender, Setting, Work
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments
from transformers.trainer_callback import PrinterCallback
from transformers.trainer_pt_utils import get_length_grouped_indices

from minbert_hf import Recipe
from minbert_hf.training.preparation import prepare
from minbert_hf.training.processes import Processes
from minbert_hf.training.state import State
from minbert_hf.training.step import Stepper

BATCH = 32


def ours(setting: Setting) -> Work:
    path = setting.model.with_name("rows.csv")
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "text_pair", "label"), *((*pair, 0) for pair in setting.pairs)])
    task = {"train": path, "dev_fraction": 0.001}
    recipe = Recipe(backbone=str(setting.model), tasks={"pair": task}, freeze="nothing", batch_size=BATCH, epochs=100)
    processes = Processes([], path.parent)
    processes.device = torch.device(setting.device)
    step, state = Stepper(prepare(recipe, processes.device), recipe, processes), State()

    def work() -> int:
        before = state.tokens
        for _ in range(setting.rows // BATCH):
            step(state)
        return state.tokens - before

    return work


def trainer(setting: Setting, grouped: bool) -> Work:
    """A round is a few batches, spread evenly over the order in which the Trainer would go through all pairs."""
    tokenizer = AutoTokenizer.from_pretrained(setting.stock / "pair")
    model = AutoModelForSequenceClassification.from_pretrained(setting.stock / "pair")
    rows = [{**tokenizer([pair], truncation=True)} for pair in setting.pairs]
    rows = [{name: values[0] for name, values in row.items()} | {"label": 0} for row in rows]
    lengths, random = [len(row["input_ids"]) for row in rows], torch.Generator().manual_seed(0)
    order = torch.randperm(len(rows), generator=random).tolist()
    if grouped:
        order = get_length_grouped_indices(lengths, BATCH, mega_batch_mult=50, generator=random)
    steps, batches = setting.rows // BATCH, len(rows) // BATCH
    starts = [BATCH * int((step + 0.5) * batches / steps) for step in range(steps)]
    chosen = [row for start in starts for row in order[start : start + BATCH]]
    arguments = TrainingArguments(
        setting.model.with_name("trainer"),
        per_device_train_batch_size=BATCH,
        num_train_epochs=1,
        train_sampling_strategy="sequential",
        lr_scheduler_type="constant",
        bf16=setting.device == "cuda",
        use_cpu=setting.device == "cpu",
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    optimizer = torch.optim.AdamW(model.to(setting.device).parameters(), lr=5e-5, fused=True)
    dataset = [rows[row] for row in chosen]
    stock = Trainer(model, arguments, train_dataset=dataset, processing_class=tokenizer, optimizers=(optimizer, None))
    stock.remove_callback(PrinterCallback)

    def work() -> int:
        stock.train()
        return sum(lengths[row] for row in chosen)

    return work


def cap(setting: Setting) -> Work:
    """Tokens whose linear layers, at 6 operations a weight, cost as much as these large matrix products."""
    config = AutoConfig.from_pretrained(setting.model)
    weights = config.num_hidden_layers * config.hidden_size * (4 * config.hidden_size + 2 * config.intermediate_size)
    size, dtype = (8192, torch.bfloat16) if setting.device == "cuda" else (2048, torch.float32)
    matrix = torch.randn(size, size, device=setting.device, dtype=dtype)

    def work() -> int:
        for _ in range(10):
            matrix @ matrix
        return round(10 * 2 * size**3 / (6 * weights))

    return work


CONTENDERS: dict[str, Contender] = {
    "minbert": ours,
    "Trainer, default batching": partial(trainer, grouped=False),
    "Trainer, grouped by length": partial(trainer, grouped=True),
    "the cap: matrix products alone": cap,
}
