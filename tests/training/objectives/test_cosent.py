"""CoSENT against its formula."""

import math

from support.steps import (
    ROWS,
    approx,
    cos,
    loss_of,
    mean_vectors,
    training_rows,
)


def test_cosent_orders_the_embeddings(setup, stock):
    stepper = setup("objectives.embeddings={loss: cosent, tasks: similarity}")
    *sides, scores = training_rows("similarity")
    firsts, seconds = (mean_vectors(stock, stepper.tokenizer(list(side)).input_ids) for side in sides)
    cosines = [cos(*pair).item() for pair in zip(firsts, seconds, strict=True)]
    wrong = [math.exp(20 * (cosines[i] - cosines[j])) for i in ROWS for j in ROWS if scores[i] < scores[j]]
    assert loss_of(stepper, "embeddings").item() == approx(math.log(1 + sum(wrong)))
