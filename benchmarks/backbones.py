"""The other backbone families against their stock models, and which backbone suits which table."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import serving
import small_tables
import torch
import training
from harness import Setting, Work, apart, compare, ratios, table
from inputs import Texts, save_untrained
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from minbert_hf import Predictor, export

LONG_BACKBONE = "answerdotai/ModernBERT-base"
FAMILIES = ("distilbert/distilbert-base-uncased", "sentence-transformers/all-mpnet-base-v2", LONG_BACKBONE)
CANDIDATES = ("sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased", *FAMILIES)
CASES = ("banking77, 5 a class", "sms-spam, 100", "SST-5, 100")
LONG_TOKENS = 4096


def save_forms(backbone: str, folder: Path) -> None:
    export(save_untrained(backbone, folder / "model"), folder / "stock")


def with_backbone(setting: Setting, backbone: str) -> Setting:
    folder = setting.folder / Path(backbone).name
    if not folder.exists():
        apart(save_forms, backbone, folder)
    return replace(setting, folder=folder)


def against_stock(backbone: str, setting: Setting, rounds: int) -> str:
    """Prediction in float32, and a training step in the default precision."""
    setting = with_backbone(setting, backbone)
    answering = serving.implementations("pairs", setting.device)
    answering = {name: answering[name] for name in ("minbert", "stock pipeline")}
    steps = training.implementations(training.default_precision(setting.device))
    steps = {name: one for name, one in steps.items() if not name.startswith("hardware")}
    comparisons = {f"{backbone}, pairs": answering, f"{backbone}, training": steps}
    return "\n\n".join(ratios(title, compare(one, setting, rounds)) for title, one in comparisons.items())


def read_long(setting: Setting, text: str, is_ours: bool) -> Work:
    tokens = setting.tokens([text])
    if is_ours:
        read = partial(Predictor.from_pretrained(setting.folder / "model", setting.device).logits, "text", [text])
    else:
        tokenizer = AutoTokenizer.from_pretrained(setting.folder / "stock/text")
        model = AutoModelForSequenceClassification.from_pretrained(setting.folder / "stock/text").to(setting.device)

        @torch.inference_mode()
        def read() -> torch.Tensor:
            return model(**tokenizer(text, return_tensors="pt").to(setting.device)).logits

    def work() -> int:
        read()
        return tokens

    return work


def long_text(backbone: str, setting: Setting, texts: Texts, rounds: int, length: int = LONG_TOKENS) -> str:
    setting = with_backbone(setting, backbone)
    tokenizer = AutoTokenizer.from_pretrained(setting.folder / "model")
    text = tokenizer.decode(tokenizer(" ".join(texts.long[:100]), verbose=False).input_ids[1 : length - 1])
    implementations = {
        name: partial(read_long, text=text, is_ours=name == "minbert") for name in ("minbert", "stock model")
    }
    return ratios(f"one text of {setting.tokens([text]):,} tokens", compare(implementations, setting, rounds))


def by_accuracy(candidates: tuple[str, ...], data_dir: Path, runs: Path, device: str) -> str:
    """Our defaults, with one seed. A result that the folder `runs` already holds is not computed again."""
    runs.mkdir(parents=True, exist_ok=True)
    rows = []
    for backbone in candidates:
        found = []
        for case in CASES:
            path = small_tables.result_file(runs, Path(backbone).name, case, seed=0)
            if not path.exists():
                scores = apart(small_tables.scores, "minbert", small_tables.CASES[case], 0, backbone, data_dir, device)
                path.write_text(json.dumps(scores))
            found.append(json.loads(path.read_text()))
        shown = [f"{accuracy:.3f} / {macro_f1:.3f}" for accuracy, macro_f1, _, _ in found]
        rows.append([backbone, *shown, sum(seconds for *_, seconds in found)])
    return table(["accuracy / macro F1", *CASES, "seconds for all"], rows)
