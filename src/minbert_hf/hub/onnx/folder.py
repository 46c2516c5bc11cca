"""The folder of an ONNX export: the graph, the tokenizer, a card, and the measured agreement with the model."""

import json
import logging
from copy import deepcopy
from pathlib import Path

import onnx_ir as ir

from minbert_hf.data.atomic import staged
from minbert_hf.evaluation.record import RunRecord
from minbert_hf.hub.card import Cards
from minbert_hf.hub.folder import AGREEMENT_FILE, CARD_FILE
from minbert_hf.hub.onnx.int8 import input_ranges, quantize
from minbert_hf.hub.onnx.probes import Probes
from minbert_hf.hub.onnx.tracing import trace
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.graph import GRAPH_FILE
from minbert_hf.model.predictor import Predictor

logger = logging.getLogger(__name__)

MOST_WEIGHTS = 500_000_000  # an ONNX file holds 2 GiB
# An export is refused if its answers or embeddings are further from the model's than this, on average.
TOLERANCES = {"fp32": 1e-4, "int8": 0.05}


def write_onnx(
    predictor: Predictor, record: RunRecord | None, output: Path, int8: bool, sample: str | Path | None, encoding: str
) -> None:
    model = predictor.torch_model("be exported again").float()
    if model.num_parameters() > MOST_WEIGHTS:
        raise MinBertError(f"An ONNX export holds at most {MOST_WEIGHTS:,} weights, not {model.num_parameters():,}.")
    calibration, check = Probes.read(sample, encoding)
    graph, config = trace(model), deepcopy(model.config)
    if int8:
        quantize(graph, input_ranges(predictor, calibration.for_calibration(predictor)))
    config.onnx = "int8" if int8 else "fp32"
    vars(config).pop("auto_map", None)  # the folder carries no code

    with staged(output) as staging:
        ir.save(graph, staging / GRAPH_FILE)
        config.save_pretrained(staging)
        predictor.tokenizer.save_pretrained(staging)
        tasks, embeddings = check.agreement(predictor, Predictor.from_pretrained(staging))
        for name, values in [*tasks.items(), ("embeddings", embeddings)]:
            logger.info(f"Agreement of {name}: {', '.join(f'{key} {value:.4g}' for key, value in values.items())}")
        distances = [1 - embeddings["mean_cosine"], *(values["mean_difference"] for values in tasks.values())]
        if not all(distance <= TOLERANCES[config.onnx] for distance in distances):
            raise MinBertError(f"The {config.onnx} graph does not agree with the model, and was not written.")
        texts = "a sample of the author's" if sample else "the minbert-hf sample"
        agreement = {"precision": config.onnx, "texts": texts, "tasks": tasks, "embeddings": embeddings}
        (staging / AGREEMENT_FILE).write_text(json.dumps(agreement, indent=2) + "\n", encoding="utf-8")
        Cards(predictor, record).onnx(agreement).save(staging / CARD_FILE)
