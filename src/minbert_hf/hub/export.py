"""Export a model as stock repos, for tools that run no custom code, or as an ONNX graph."""

import logging
from pathlib import Path
from typing import Literal, get_args

from minbert_hf.data.atomic import remove_abandoned, staged
from minbert_hf.evaluation.record import RunRecord
from minbert_hf.hub.agreement import check_classifier, check_embeddings
from minbert_hf.hub.card import Cards
from minbert_hf.hub.folder import CARD_FILE, save_sentence_transformers_files, slugs
from minbert_hf.hub.stock import obstacle, stock_classifier, stock_encoder
from minbert_hf.model.errors import MinBertError, suggest
from minbert_hf.model.predictor import Predictor

logger = logging.getLogger(__name__)

EMBEDDINGS = "embeddings"

Format = Literal["transformers", "onnx"]


def export(
    model: str | Path,
    output: str | Path,
    format: Format = "transformers",
    int8: bool = False,
    sample: str | Path | None = None,
    encoding: str = "utf-8",
) -> list[Path]:
    """Returns the model folders that it wrote.

    `transformers` gives a stock repo for the embeddings and for each task that has a stock form. `onnx` gives one
    folder for `Predictor`; `sample` is a table of typical texts on which to calibrate and check it.
    """
    output = Path(output)
    if format not in get_args(Format):
        raise MinBertError(f"There is no format {format!r}. {suggest(format, get_args(Format))}")
    if format != "onnx" and (int8 or sample):
        raise MinBertError("--int8 and --sample go with --format onnx.")
    remove_abandoned(output, undo=True)
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise MinBertError(f"{output} is not an empty folder. Choose another --output.")
    predictor, record = Predictor.from_pretrained(model, device="cpu"), record_of(model)
    if format == "transformers":
        return write_stock_repos(predictor, record, output)
    try:
        import onnxruntime  # noqa: F401

        from minbert_hf.hub.onnx.folder import write_onnx
    except ModuleNotFoundError:
        raise MinBertError("An ONNX export needs two more packages: pip install onnxruntime onnxscript") from None
    write_onnx(predictor, record, output, int8, sample, encoding)
    return [output]


def record_of(model: str | Path) -> RunRecord | None:
    """A run that was stopped has no results yet, but its card still owes the data its credit."""
    record = RunRecord.read(Path(model))
    return record if record and record.best else None


def write_stock_repos(predictor: Predictor, record: RunRecord | None, output: Path) -> list[Path]:
    model, cards = predictor.torch_model("be exported again").float(), Cards(predictor, record)
    with staged(output) as staging:
        stock_encoder(model).save_pretrained(staging / EMBEDDINGS)
        save_sentence_transformers_files(model, predictor.tokenizer, staging / EMBEDDINGS)
        predictor.tokenizer.save_pretrained(staging / EMBEDDINGS)
        check_embeddings(predictor, staging / EMBEDDINGS)
        written = {EMBEDDINGS: cards.embeddings()}
        for name, slug in slugs(predictor.tasks, taken=[EMBEDDINGS]).items():
            task = predictor.tasks[name]
            if reason := obstacle(task, predictor):
                logger.warning("Task %r has no stock form: %s.", name, reason)
                continue
            stock_classifier(model, task).save_pretrained(staging / slug)
            predictor.tokenizer.save_pretrained(staging / slug)
            check_classifier(predictor, task, staging / slug)
            written[slug] = cards.classifier(task)
        for slug, card in written.items():
            card.save(staging / slug / CARD_FILE)
    return [output / slug for slug in written]
