"""The texts that objectives read."""

from support import tiny
from support.steps import stream


def test_objectives_on_single_texts_never_read_a_held_out_text(setup, tmp_path):
    secret = tiny.corpus(13, seed=2)["paraphrase"][1][0]
    with (tmp_path / "similarity-train.csv").open("a") as file:
        file.write(f"{secret.upper()}!,the rain,1\n")
    stepper = setup("objectives={simcse: {loss: simcse}, mlm: {loss: mlm}}")
    for name in ("simcse", "mlm"):
        texts = {
            stepper.tokenizer.decode(ids, skip_special_tokens=True).rstrip(" !") for ids in stream(stepper, name).texts
        }
        assert "the rain" in texts
        assert secret not in texts
