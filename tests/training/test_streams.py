"""What the objectives are given to learn from."""

import pytest
import torch
from support import tiny

from minbert_hf import MinBertError, Recipe
from minbert_hf.training.preparation import prepare


@pytest.mark.parametrize("sampling", ["mixed", "proportional", "annealed", "round_robin"])
@pytest.mark.parametrize("loss", ["cosent", "ranking", "simcse"])
def test_a_loss_that_compares_rows_gets_at_least_16(recipe_file, sampling, loss):
    overrides = [f"sampling={sampling}", f"objectives.e={{loss: {loss}, rows: 50}}", "tasks.paraphrase.train.epochs=60"]
    plan = prepare(Recipe.load(recipe_file, overrides), torch.device("cpu")).plan
    sizes = [len(batch.rows) for step in range(len(plan)) for batch in plan.step(step)[0] if batch.stream == 3]
    assert (sum(sizes), min(sizes)) == (50, 16)


def test_rows_with_nothing_to_compare_are_refused(fit, tmp_path):
    header, *rows = tiny.corpus(20, seed=3)["similarity"]
    level = tiny.write_csv(tmp_path / "level.csv", [header, *([first, second, 3] for first, second, _ in rows)])
    with pytest.raises(MinBertError, match="its rows are all alike"):
        fit(f"tasks.similarity.train={level}", "objectives.e={loss: cosent, tasks: similarity}")


@pytest.mark.parametrize("form", ["ภาพยนตร์เรื่องนี้ดีมาก{}", "ภาพยนตร์เรื่องนี้ดีมาก, a film {}!", "the cat {} 😀 😀 😀 😀 😀 😀"])
@pytest.mark.parametrize("role", ["train", "dev"])
def test_a_source_of_unknown_tokens_is_refused(fit, tmp_path, form, role):
    rows = [[form.format(number), mood] for number, mood in enumerate([*tiny.MOODS] * 5)]
    file = tiny.write_csv(tmp_path / "foreign.csv", [["text", "label"], *rows])
    with pytest.raises(MinBertError, match=r"foreign\.csv.*paraphrase-multilingual-MiniLM"):
        fit(f"tasks.sentiment.{role}={file}")
