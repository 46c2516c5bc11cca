"""The other backbone families against their stock models, and which backbone suits which table."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import harmonic_mean
from tempfile import TemporaryDirectory

import serving
import small_tables
import torch
import training
from harness import Setting, Work, apart, compare, ratios, seconds_of, table
from inputs import Texts, save_untrained
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from minbert_hf import Predictor, Recipe, export, train

LONG_BACKBONE = "answerdotai/ModernBERT-base"
FAMILIES = ("distilbert/distilbert-base-uncased", "sentence-transformers/all-mpnet-base-v2", LONG_BACKBONE)
PLAIN_BACKBONE = "google-bert/bert-base-uncased"  # on which the chosen defaults are checked against the plain ones
CANDIDATES = ("sentence-transformers/all-MiniLM-L6-v2", *FAMILIES, PLAIN_BACKBONE)
CASES = ("banking77, 5 a class", "sms-spam, 100", "SST-5, 100")
SHORT_RUNS = (("banking77, 5 a class",), ("SST-5, 1,000", "epochs=1"))
LEARNING_RATES = (4e-5, 1e-4)
TIMED_TEXTS = 100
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


@dataclass(frozen=True)
class Trials:
    """Single runs on small tables. A result that the folder `runs` already holds is not computed again."""

    data_dir: Path
    runs: Path
    device: str

    def result(self, backbone: str, case: str, *overrides: str) -> dict[str, float]:
        self.runs.mkdir(parents=True, exist_ok=True)
        path = small_tables.result_file(self.runs, " ".join([Path(backbone).name, *overrides]), case, seed=0)
        if not path.exists():
            path.write_text(json.dumps(apart(self.measure, backbone, small_tables.CASES[case], overrides)))
        return json.loads(path.read_text())

    def measure(self, backbone: str, case: small_tables.Case, overrides: Sequence[str]) -> dict[str, float]:
        """Of the last step's model. With a dev file no folds are trained, and the model is the one that they score."""
        dev = case.read(self.data_dir, "dev", seed=0)[: small_tables.SCORED_ROWS]
        with TemporaryDirectory() as name:
            trial = small_tables.Trial(backbone, case.training_rows(self.data_dir, 0), dev, 0, self.device, Path(name))
            files = {"train": str(trial.file(trial.rows, "train.csv")), "dev": str(trial.file(dev, "dev.csv"))}
            recipe = {"backbone": backbone, "tasks": ["label"], "evaluation": {"times": 1, "rows": 2}, **files}
            Path(name, "recipe.yaml").write_text(json.dumps(recipe))
            record = train(Recipe.load(Path(name, "recipe.yaml"), overrides), Path(name, "run"), device=self.device)
            predictor = Predictor.from_pretrained(Path(name, "run"), self.device)
            texts = trial.dev_texts[:TIMED_TEXTS]
            rate = len(texts) / seconds_of(partial(predictor.predict, "label", texts))
        return {**record.results["label"].metrics, "seconds": record.seconds, "texts a second": rate}

    def by_accuracy(self, candidates: Sequence[str]) -> str:
        rows = []
        for backbone, *overrides in [*zip(candidates), (PLAIN_BACKBONE, "defaults=plain")]:
            found = [self.result(backbone, case, *overrides) for case in CASES]
            shown = [f"{one['accuracy']:.3f} / {one['macro_f1']:.3f}" for one in found]
            speeds = sum(one["seconds"] for one in found), harmonic_mean(one["texts a second"] for one in found)
            rows.append([", ".join([backbone, *overrides]), *shown, *speeds])
        return table(["accuracy / macro F1", *CASES, "seconds of steps", "texts a second"], rows)

    def by_learning_rate(self, families: Sequence[str]) -> str:
        rows = []
        for backbone in families:
            cells = []
            for rate in LEARNING_RATES:
                found = [self.result(backbone, *run, f"optimizer.lr={rate:f}") for run in SHORT_RUNS]
                cells.append(" / ".join(f"{one['accuracy']:.3f}" for one in found))
            rows.append([backbone, *cells])
        return table([" / ".join(case for case, *_ in SHORT_RUNS), *map("{:g}".format, LEARNING_RATES)], rows)
