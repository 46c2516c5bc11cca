"""A trained model takes new rows and new classes under its tasks' own names."""

import numpy as np
import pytest
from support import tickets

from minbert_hf import MinBertError, Predictor, Recipe, train


def later_rows():
    table = tickets.rows(160, seed=6)
    for row in table[::4]:
        end = len(row["text"])
        row["text"] += " 7"
        row["mood"] = "counted"
        row["topics"].append("digit")
        row["things"].append({"start": end + 1, "end": end + 2, "label": "digit"})
    return table


@pytest.fixture
def go_on(ticket_models, tmp_path):
    def run(table, tasks=tickets.TASKS, **fields):
        file = tickets.write_lines(tmp_path / "later.jsonl", table)
        recipe = Recipe(backbone=str(ticket_models["bert"]), train=file, tasks=tasks, precision="fp32", **fields)
        train(recipe, tmp_path / "later")
        return Predictor.from_pretrained(tmp_path / "later")

    return run


def test_new_classes_are_learnt(go_on):
    predictor = go_on(later_rows(), epochs=10, batch_size=8, freeze="nothing", dropout=0, optimizer={"lr": 1e-2})
    old, new = predictor.predict_all(["lovely cat film rain", "lovely cat film rain 7"])
    assert (old["topics"]["labels"], new["topics"]["labels"]) == (["animal"], ["animal", "digit"])
    assert (new["mood"]["label"], tickets.entities(new["things"])[-1]) == ("counted", (21, 22, "digit"))
    assert list(predictor.config.id2label.values()) == ["bad", "fine", "good", "counted"]


def test_old_classes_start_from_their_weights_wherever_they_are_listed(go_on, ticket_models):
    tasks = {"mood": {"labels": ["good", "counted", "bad", "fine"], "calibrate": False}}
    after = go_on(later_rows(), tasks, epochs=1, optimizer={"lr": 1e-12}).logits("mood", tickets.TEXTS)
    before = Predictor.from_pretrained(ticket_models["bert"]).logits("mood", tickets.TEXTS)
    np.testing.assert_allclose(after[:, [2, 3, 0]], before, atol=1e-4)


def test_new_classes_need_rows_of_the_old_ones_too(go_on):
    with pytest.raises(MinBertError, match="no training row of the class 'bad'"):
        go_on([row for row in later_rows() if row["mood"] != "bad"])
