"""Export a model as stock repos, for tools that run no custom code, or as an ONNX graph."""

import logging
from pathlib import Path
from typing import Literal, get_args

from minbert_hf.cards.card import Cards
from minbert_hf.evaluation.record import RunRecord, read_scored_record
from minbert_hf.exporting.agreement import check_classifier, check_embeddings, check_sentence_classifier
from minbert_hf.exporting.sentence_head import save_sentence_classifier, suits_sentence_transformers
from minbert_hf.exporting.stock import obstacle, stock_classifier, stock_encoder
from minbert_hf.model.errors import MinBertError, suggest
from minbert_hf.model.predictor import Predictor
from minbert_hf.storage.atomic import remove_abandoned, staged
from minbert_hf.storage.model_folder import CARD_FILE, save_sentence_modules, save_tokenizer
from minbert_hf.storage.slugs import slugs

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
    """Write a model in a form that other tools load. The export is compared with the model before it appears.

    Args:
        model: A folder or a Hub repo.
        output: A new or empty folder.
        format: `transformers` gives a stock repo for the embeddings, and one for each task that has a stock form;
            for a head on one text that no stock classifier can hold, that is a sentence-transformers folder.
            `onnx` gives one graph, which `Predictor` loads.
        int8: Quantise the graph.
        sample: A table of typical texts, on which to calibrate and check the graph.
        encoding: That of `sample`.

    Returns:
        The model folders that it wrote.
    """
    output = Path(output)
    if format not in get_args(Format):
        raise MinBertError(f"There is no format {format!r}. {suggest(format, get_args(Format))}")
    if format != "onnx" and (int8 or sample):
        raise MinBertError('`int8` and `sample` go with `format="onnx"`.')
    remove_abandoned(output, undo=True)
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise MinBertError(f"{output} is not an empty folder. Choose another `output`.")
    predictor = Predictor.from_pretrained(model, device="cpu")
    record = read_scored_record(model)
    if format == "transformers":
        return write_stock_repos(predictor, record, output)
    try:
        import onnxruntime  # noqa: F401

        from minbert_hf.exporting.onnx.folder import write_onnx
    except ModuleNotFoundError:
        raise MinBertError("An ONNX export needs two more packages: pip install onnxruntime onnxscript") from None
    write_onnx(predictor, record, output, int8, sample, encoding)
    return [output]


def write_stock_repos(predictor: Predictor, record: RunRecord | None, output: Path) -> list[Path]:
    """Write the stock repos of a `predictor` below `output`, with cards from its `record`. Returns their paths."""
    model = predictor.backend.torch_model("be exported again").float()
    cards = Cards(predictor, record)
    written = [output / EMBEDDINGS]
    with staged(output) as staging:
        folder = staging / EMBEDDINGS
        stock_encoder(model).save_pretrained(folder)
        save_tokenizer(predictor.tokenizer, folder)
        save_sentence_modules(model, predictor.tokenizer, folder)
        check_embeddings(predictor, folder)
        cards.embeddings().save(folder / CARD_FILE)
        for name, slug in slugs(predictor.tasks, taken=[EMBEDDINGS]).items():
            task = predictor.tasks[name]
            folder = staging / slug
            reason = obstacle(task, predictor)
            if reason is None:
                stock_classifier(model, task).save_pretrained(folder)
                save_tokenizer(predictor.tokenizer, folder)
                check_classifier(predictor, task, folder)
                cards.classifier(task).save(folder / CARD_FILE)
            elif suits_sentence_transformers(task):
                save_sentence_classifier(predictor, task, folder)
                check_sentence_classifier(predictor, task, folder)
                cards.sentence_classifier(task).save(folder / CARD_FILE)
            else:
                logger.warning("Task %r has no stock form: %s.", name, reason)
                continue
            written.append(output / slug)
    return written
