"""Unsupervised SimCSE (Gao et al. 2021): ranking, on pairs of a text with itself. Dropout makes the two differ."""

import numpy as np

from minbert_hf.model.errors import MinBertError
from minbert_hf.recipes.sections import ObjectiveRecipe
from minbert_hf.training.objectives.contrastive import require_variety
from minbert_hf.training.objectives.materials import Materials
from minbert_hf.training.objectives.ranking import Ranking


def build_simcse(name: str, spec: ObjectiveRecipe, materials: Materials) -> Ranking:
    """The objective `name`, on each text of the tasks in `spec`."""
    if materials.recipe.dropout is None and not materials.model.config.hidden_dropout_prob:
        raise MinBertError(f"The objective {name!r} needs dropout, and the backbone has none. Set dropout=0.1.")
    texts = materials.single_texts(name, spec.tasks)
    pairs = np.arange(len(texts)).repeat(2).reshape(-1, 2)
    require_variety(name, pairs)
    return Ranking(texts, pairs, spec)
