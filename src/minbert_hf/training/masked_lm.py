"""Masked language modelling, with a new mask each time a text is drawn."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoModelForMaskedLM

from minbert_hf.model.errors import MinBertError
from minbert_hf.model.modeling import MinBertForMultitask
from minbert_hf.model.sequences import Sequences, ranges
from minbert_hf.training.objectives import Request
from minbert_hf.training.processes import Share

MASKED, REPLACED = 0.8, 0.1  # of the chosen tokens; the rest stay as they are (Devlin et al. 2019)


@dataclass
class MaskedLanguageModel:
    texts: Sequences
    head: nn.Module
    rate: float
    mask_id: int
    special_ids: list[int]
    vocabulary: int

    @property
    def costs(self) -> np.ndarray:
        return self.texts.lengths

    def corrupt(self, ids: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The ids that the encoder reads, and which of them it must restore."""
        draws = np.where(np.isin(ids, self.special_ids), np.inf, random.random(len(ids)))
        chosen = draws < self.rate
        chosen[draws.argmin()] = np.isfinite(draws.min())  # a batch of a few short texts must not go unmasked
        fate, strangers = random.random(len(ids)), random.integers(self.vocabulary, size=len(ids))
        strangers = np.where(np.isin(strangers, self.special_ids), ids, strangers)  # a separator would start a pair
        corrupted = np.select([fate < MASKED, fate < MASKED + REPLACED], [self.mask_id, strangers], ids)
        return np.where(chosen, corrupted, ids), chosen

    def request(self, model: MinBertForMultitask, share: Share, random: np.random.Generator) -> Request:
        batch = self.texts[share.batch]
        corrupted, chosen = self.corrupt(batch.ids, random)
        lengths = batch.lengths[share.places]
        own = ranges(batch.starts[share.places], lengths)
        picked = np.flatnonzero(chosen[own])

        def loss(states: Tensor) -> Tensor:
            columns = [picked, batch.ids[own][picked], np.repeat(np.arange(len(lengths)), lengths)[picked]]
            places, targets, rows = torch.as_tensor(np.stack(columns), device=states.device)
            losses = F.cross_entropy(self.head(states[places]).float(), targets, reduction="none")
            return share.gather(losses.new_zeros(len(lengths)).index_add(0, rows, losses)).sum() / max(chosen.sum(), 1)

        return Request(Sequences(corrupted[own], lengths), None, loss)


def load_head(backbone: str, model: MinBertForMultitask, may_be_new: bool) -> nn.Module:
    """The checkpoint's own MLM head, with its output layer tied to the model's word embeddings."""
    config = model.config.to_stock(num_hidden_layers=0)
    stock, report = AutoModelForMaskedLM.from_pretrained(
        backbone, config=config, dtype=torch.float32, use_safetensors=True, use_kernels=False, output_loading_info=True
    )
    name = "cls" if model.config.encoder_type == "bert" else "lm_head"
    if not may_be_new and any(key.startswith(name) and "dense" in key for key in report["missing_keys"]):
        raise MinBertError(
            f"{backbone} has no masked-language-model head to start from. "
            "Use a backbone that has one, or set `new_head: true` on the objective to train one from scratch."
        )
    stock.get_output_embeddings().weight = model.get_input_embeddings().weight
    return getattr(stock, name)
