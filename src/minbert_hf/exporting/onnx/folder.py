"""The folder of an ONNX export: the graph, the tokenizer, a card, and the measured agreement with the model."""

import json
import logging
from copy import deepcopy
from pathlib import Path
from typing import Any

import onnx_ir as ir

from minbert_hf.cards.card import Cards
from minbert_hf.evaluation.record import RunRecord
from minbert_hf.exporting.onnx.int8 import input_ranges, quantize
from minbert_hf.exporting.onnx.probes import Probes
from minbert_hf.exporting.onnx.tracing import Graph, PairHeads, trace, trace_pair_heads
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.predictor import Predictor
from minbert_hf.serving.onnx_backend import AGREEMENT_FILE, GRAPH_FILE, PAIR_HEADS_FILE
from minbert_hf.storage.atomic import staged
from minbert_hf.storage.model_folder import CARD_FILE, save_tokenizer

logger = logging.getLogger(__name__)

MOST_WEIGHTS = 500_000_000  # an ONNX file holds 2 GiB
# An export is refused if its answers or embeddings are further from the model's than this, on average.
TOLERANCES = {"fp32": 1e-4, "int8": 0.05}


def write_onnx(
    predictor: Predictor, record: RunRecord | None, output: Path, int8: bool, sample: str | Path | None, encoding: str
) -> None:
    """Export the model of `predictor`, whose run has this `record`. The other arguments are those of `export`."""
    model = predictor.backend.torch_model("be exported again").float()
    if model.num_parameters() > MOST_WEIGHTS:
        raise MinBertError(f"An ONNX export holds at most {MOST_WEIGHTS:,} weights, not {model.num_parameters():,}.")
    calibration, check = Probes.read(sample, encoding)
    graph = Graph(model)
    traced = trace(graph, has_token_types="token_type_ids" in predictor.tokenizer.model_input_names)
    if int8:
        quantize(traced, input_ranges(predictor, graph.weight_names(), calibration.for_calibration(predictor)))
    config = deepcopy(model.config)
    config.onnx = "int8" if int8 else "fp32"
    vars(config).pop("auto_map", None)  # the folder carries no code

    with staged(output) as staging:
        ir.save(traced, staging / GRAPH_FILE)
        if (pair_heads := PairHeads(model)).tasks:
            ir.save(trace_pair_heads(pair_heads), staging / PAIR_HEADS_FILE)
        config.save_pretrained(staging)
        _save_batch_tokenizer(predictor, staging)
        agreement = {
            "precision": config.onnx,
            "texts": "a sample of the author's" if sample else "the minbert-hf sample",
            **check.agreement(predictor, Predictor.from_pretrained(staging)),
        }
        _require_agreement(agreement)
        (staging / AGREEMENT_FILE).write_text(json.dumps(agreement, indent=2) + "\n", encoding="utf-8")
        Cards(predictor, record).onnx(agreement).save(staging / CARD_FILE)


def _save_batch_tokenizer(predictor: Predictor, folder: Path) -> None:
    """Its tokenizer.json pads and truncates by itself, so that a client in any language needs no settings."""
    tokenizer = predictor.tokenizer
    save_tokenizer(tokenizer, folder)
    backend = deepcopy(predictor.row_tokenizer.backend)
    backend.enable_padding(pad_id=tokenizer.pad_token_id, pad_token=tokenizer.pad_token)
    backend.enable_truncation(predictor.max_tokens)
    backend.save(str(folder / "tokenizer.json"), pretty=False)


def _require_agreement(agreement: dict[str, Any]) -> None:
    for name, values in [*agreement["tasks"].items(), ("embeddings", agreement["embeddings"])]:
        logger.info(f"Agreement of {name}: {', '.join(f'{key} {value:.4g}' for key, value in values.items())}")
    distances = [values["mean_difference"] for values in agreement["tasks"].values()]
    distances.append(1 - agreement["embeddings"]["mean_cosine"])
    if not all(distance <= TOLERANCES[agreement["precision"]] for distance in distances):
        raise MinBertError(f"The {agreement['precision']} graph does not agree with the model, and was not written.")
