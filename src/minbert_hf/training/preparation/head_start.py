"""The weights with which a new head starts.

A random head sends noise into the encoder until it has learnt something, and a small table has too few steps to undo
that. A head that starts `from_rows` points each output at what sets its rows apart in the backbone's own vectors.
"""

import re

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from minbert_hf.model.heads import CosineHead, Head
from minbert_hf.model.kinds import COSINE_THRESHOLD, Regression
from minbert_hf.model.modeling import MinBertForMultitask, encoder_inputs
from minbert_hf.model.tasks import Task
from minbert_hf.model.tokenization import RowTokenizer
from minbert_hf.training.cached_encoder import CachedEncoder
from minbert_hf.training.objectives.supervised import Supervised

MOST_ROWS = 2500  # that are read for it, unless there are so many classes that each would get too few
ROWS_FOR_EACH_OUTPUT = 30
# A few classes are mostly named by a verdict, such as `spam`, and many by their topic, which their rows share.
FEWEST_NAMES = 6
ROWS_FOR_A_NAME = 2


def start_from_frequencies(model: MinBertForMultitask, objective: Supervised) -> None:
    """Add to the bias of the `objective`'s head in `model` what its kind makes of the labels' frequencies."""
    task = objective.task
    head = model.head(task)
    if objective.labels is not None and isinstance(head, Head):
        labels = objective.labels if task.reads_tokens else objective.labels[objective.has_target]
        head.output.bias.data += torch.from_numpy(task.output.prior_logits(labels)).to(head.output.bias)


@torch.no_grad()
def start_from_rows(encoder: CachedEncoder, objective: Supervised, tokenizer: RowTokenizer) -> None:
    """Fit the last layer of the `objective`'s head to its labels, by an `encoder` and its `tokenizer`."""
    task = objective.task
    assert objective.labels is not None
    rows = np.random.default_rng(0).permutation(np.flatnonzero(objective.has_target))
    rows = rows[: max(MOST_ROWS, ROWS_FOR_EACH_OUTPUT * task.output.size)]
    texts = encoder_inputs(task, objective.tokens[rows], encoder.config)
    (vectors,) = encoder.vectors(texts, [task.pooling])
    vectors = vectors.to(encoder.model.device)
    targets = torch.as_tensor(task.output.linear_targets(objective.labels[rows])).to(vectors)  # (rows, outputs)

    head = encoder.model.head(task)
    if isinstance(head, CosineHead):
        _fit_cosines(head, F.cosine_similarity(vectors[0::2], vectors[1::2]), targets[:, -1])
        return
    features = head.features(vectors)
    centre = features.mean(0)
    # For a class, this is the direction from the mean of all rows to the mean of its own.
    directions = (targets - targets.mean(0)).T @ (features - centre)
    if names := _names_in_words(task):
        (vectors,) = encoder.vectors(tokenizer([(name,) for name in names])[0], [task.pooling])
        of_names = head.features(vectors.to(features))
        directions += ROWS_FOR_A_NAME * (of_names - of_names.mean(0))
    weight = F.normalize(directions)
    bias = torch.zeros(len(weight), device=weight.device)
    if isinstance(task.output, Regression):
        slope, _ = _line((features - centre) @ weight[0], targets[:, 0])
        weight *= slope
        bias += targets.mean().clamp(-0.9, 0.9).atanh() if head.ends_in_tanh else targets.mean()
    head.output.weight.copy_(weight)
    head.output.bias.copy_(bias - weight @ centre)


def _names_in_words(task: Task) -> list[str]:
    """The names of its outputs as texts, if they are many and each has a word: `card_arrival`, but not `Q7`."""
    names = [re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).strip() for name in task.output.names(task.name)]
    are_telling = len(names) >= FEWEST_NAMES and all(re.search(r"[^\W\d]{2}", name) for name in names)
    return names if are_telling and not task.pair else []


def _fit_cosines(head: CosineHead, cosines: Tensor, targets: Tensor) -> None:
    """`targets` are scores from -1 to 1, or 1 for the second of two classes."""
    slope, intercept = _line(cosines, targets)
    if isinstance(head.task.output, Regression):  # its head takes a corrected cosine from 0 to 1
        head.correction.copy_(torch.stack([slope / 2 - 1, (intercept + 1) / 2]))
    else:  # half of the way from one class to the other is 0.25 of a corrected cosine
        head.correction.copy_(torch.stack([slope / 2 - 1, (intercept - 0.5) / 2 + COSINE_THRESHOLD]))


def _line(inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The slope and the intercept of least squares."""
    centred = inputs - inputs.mean()
    slope = centred @ targets / (centred @ centred).clamp(min=1e-6)
    return slope, targets.mean() - slope * inputs.mean()
