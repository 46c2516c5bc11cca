"""Distillation against its formula."""

import numpy as np
import torch
from support import tiny
from support.steps import ROWS, approx, loss_of, training_rows

from minbert_hf import Predictor


def test_distillation_from_a_teacher_with_another_tokenizer(setup, models, tmp_path):
    (tmp_path / "unlabelled.txt").write_text("the cat\na dog\n")
    stepper = setup(
        f"distillation={{teacher: {models['roberta']}, weight: 0.3, temperature: 2}}",
        "tasks.sentiment.extra.raw={file: unlabelled.txt, labelled: false}",
    )
    teacher = Predictor.from_pretrained(models["roberta"])

    def outputs(task, inputs):
        own = stepper.model(**tiny.tokenize(stepper.tokenizer, inputs), task=task).logits
        return own, torch.tensor(teacher.logits(task, inputs))

    def soft_loss(own, taught):
        p, q = (taught / 2).softmax(1), (own / 2).softmax(1)
        return 4 * (p * (p / q).log()).sum(1).mean()

    own, taught = outputs("sentiment", list(training_rows("sentiment")[0]))
    hard = -own.softmax(1)[ROWS, ROWS % 3].log().mean()
    assert loss_of(stepper, "sentiment.train").item() == approx(0.3 * soft_loss(own, taught) + 0.7 * hard)
    assert loss_of(stepper, "sentiment.extra.raw", np.arange(2)).item() == approx(
        soft_loss(*outputs("sentiment", ["the cat", "a dog"]))
    )
    first, second, scores = training_rows("similarity")
    own, taught = outputs("similarity", list(zip(first, second, strict=True)))
    expected = 0.3 * ((own - taught) ** 2).mean() + 0.7 * ((own[:, 0] - torch.tensor(scores)) ** 2).mean()
    assert loss_of(stepper, "similarity.train").item() == approx(expected)
