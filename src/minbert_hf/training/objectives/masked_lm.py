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
from minbert_hf.recipes.sections import ObjectiveRecipe
from minbert_hf.training.objectives.base import Objective, Request
from minbert_hf.training.objectives.materials import Materials
from minbert_hf.training.shards import Shard

# The shares of the chosen tokens that become `[MASK]`, and a random token. The rest stay (Devlin et al. 2019).
MASKED = 0.8
REPLACED = 0.1


@dataclass
class MaskedLanguageModel(Objective):
    """The encoder and a `head` must restore some tokens of each of the `texts`."""

    texts: Sequences
    head: nn.Module
    mask_rate: float
    mask_id: int
    special_ids: list[int]
    vocabulary_size: int

    @property
    def lengths(self) -> np.ndarray:
        return self.texts.lengths

    def modules(self) -> list[nn.Module]:
        return [self.head]

    def corrupt(self, ids: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The ids that the encoder reads in place of `ids`, and a mask of those that it must restore."""
        draws = np.where(np.isin(ids, self.special_ids), np.inf, random.random(len(ids)))
        is_chosen = draws < self.mask_rate
        is_chosen[draws.argmin()] = np.isfinite(draws.min())  # a batch of a few short texts must not go unmasked
        action = random.random(len(ids))
        random_ids = random.integers(self.vocabulary_size, size=len(ids))
        random_ids = np.where(np.isin(random_ids, self.special_ids), ids, random_ids)  # a separator would start a pair
        corrupted = np.select([action < MASKED, action < MASKED + REPLACED], [self.mask_id, random_ids], ids)
        return np.where(is_chosen, corrupted, ids), is_chosen

    def request(self, model: MinBertForMultitask, shard: Shard, random: np.random.Generator) -> Request:
        batch = self.texts[shard.all_rows]
        corrupted, is_chosen = self.corrupt(batch.ids, random)
        lengths = batch.lengths[shard.positions]
        own = ranges(batch.starts[shard.positions], lengths)  # this process's tokens among the batch's
        chosen = np.flatnonzero(is_chosen[own])
        targets = {
            "chosen": torch.as_tensor(chosen),
            "true_ids": torch.as_tensor(batch.ids[own][chosen], dtype=torch.long),
            "text_of_chosen": torch.as_tensor(np.arange(len(lengths)).repeat(lengths)[chosen]),
            "chosen_in_batch": torch.tensor(max(is_chosen.sum(), 1)),
        }
        return Request(Sequences(corrupted[own], lengths), "tokens", shard, targets)

    def loss(self, model: MinBertForMultitask, vectors: Tensor, request: Request) -> Tensor:
        targets = request.targets
        logits = self.head(vectors.index_select(0, targets["chosen"])).float()
        token_losses = F.cross_entropy(logits, targets["true_ids"], reduction="none")
        text_losses = token_losses.new_zeros(len(request.texts)).index_add(0, targets["text_of_chosen"], token_losses)
        return request.shard.gather(text_losses).sum() / targets["chosen_in_batch"]


def build_masked_lm(name: str, spec: ObjectiveRecipe, materials: Materials) -> MaskedLanguageModel:
    """The objective `name`, on each text of the tasks in `spec`."""
    return MaskedLanguageModel(
        texts=materials.single_texts(name, spec.tasks),
        head=_load_head(materials.recipe.backbone, materials.model, spec.new_head),
        mask_rate=spec.mask_rate,
        mask_id=materials.tokenizer.mask_token_id,
        special_ids=materials.tokenizer.all_special_ids,
        vocabulary_size=len(materials.tokenizer),
    )


def _load_head(backbone: str, model: MinBertForMultitask, may_be_new: bool) -> nn.Module:
    """The checkpoint's own MLM head, with its output layer tied to the model's word embeddings."""
    config = model.config.to_stock()
    stock, report = AutoModelForMaskedLM.from_pretrained(
        backbone, config=config, dtype=torch.float32, use_safetensors=True, use_kernels=False, output_loading_info=True
    )
    names = model.config.family.mlm_head
    missing = [key for key in report["missing_keys"] if key.startswith(names[0])]
    if not may_be_new and any(key.endswith(("dense.weight", "transform.weight")) for key in missing):
        raise MinBertError(
            f"{backbone} has no masked-language-model head to start from. "
            "Use a backbone that has one, or set `new_head: true` on the objective to train one from scratch."
        )
    stock.get_output_embeddings().weight = model.get_input_embeddings().weight
    modules = [getattr(stock, name) for name in names]
    return modules[0] if len(modules) == 1 else nn.Sequential(*modules)
