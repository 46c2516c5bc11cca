"""What the objectives are given to learn from."""

import pytest
import torch
from support import tiny

from minbert_hf import MinBertError, Recipe
from minbert_hf.training.preparation.prepare import prepare


@pytest.mark.parametrize("sampling", ["mixed", "proportional", "annealed", "round_robin"])
@pytest.mark.parametrize("loss", ["cosent", "ranking", "simcse"])
def test_a_loss_that_compares_rows_gets_at_least_16(recipe_file, sampling, loss):
    overrides = [f"sampling={sampling}", f"objectives.e={{loss: {loss}, rows: 50}}", "tasks.paraphrase.train.epochs=60"]
    plan = prepare(Recipe.load(recipe_file, overrides), torch.device("cpu")).plan
    sizes = [len(batch.rows) for step in range(len(plan)) for batch in plan.step(step)[0] if batch.stream.name == "e"]
    assert (sum(sizes), min(sizes)) == (50, 16)


def test_rows_with_nothing_to_compare_are_refused(fit, tmp_path):
    header, *rows = tiny.corpus(20, seed=3)["similarity"]
    level = tiny.write_csv(tmp_path / "level.csv", [header, *([first, second, 3] for first, second, _ in rows)])
    with pytest.raises(MinBertError, match="its rows are all alike"):
        fit(f"tasks.similarity.train={level}", "objectives.e={loss: cosent, tasks: similarity}")
