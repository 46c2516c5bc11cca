"""A frozen encoder's vectors."""

import pytest
from support.steps import approx, loss_of


@pytest.mark.parametrize("encoding", ["joint", "siamese"])
def test_a_frozen_encoder_reads_each_text_once_and_without_dropout(setup, encoding):
    shared = ["tasks.paraphrase.swap_pairs=true", f"tasks.paraphrase.encoding={encoding}"]
    heads = ["tasks.sentiment.dropout=0", "tasks.paraphrase.dropout=0"]
    frozen, plain = setup("freeze=encoder", "dropout=0.5", *shared, *heads), setup(*shared)
    frozen.model.bert.embeddings.register_forward_pre_hook(lambda *_: pytest.fail("the encoder ran again"))
    for name in ("sentiment.train", "paraphrase.train"):
        assert loss_of(frozen, name).item() == approx(loss_of(plain, name))
