"""Loading a config: other labels, and folders that are missing."""

import pytest
from support import tiny
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from minbert_hf import MinBertConfig, MinBertError, MinBertForMultitask, Predictor, Task


@pytest.mark.parametrize("loader", [AutoModelForSequenceClassification, MinBertForMultitask])
@pytest.mark.parametrize(
    "options",
    [
        {"num_labels": 5},
        {"num_labels": 5, "ignore_mismatched_sizes": True},
        {"num_labels": 3, "task": "paraphrase"},
        {"id2label": {0: "a", 1: "b", 2: "c"}},
        {"problem_type": "multi_label_classification"},
    ],
    ids=str,
)
def test_other_labels_are_refused_with_the_way_to_add_a_task(model, loader, options):
    with pytest.raises(MinBertError, match="To add a task"):
        loader.from_pretrained(model, **options)


def test_a_task_is_added_as_that_message_says(model):
    tasks = [*MinBertConfig.from_pretrained(model).tasks, Task("stars", labels=list("12345"))]
    wider = MinBertForMultitask.from_pretrained(model, tasks=tasks, task="stars", num_labels=5)
    assert wider(**tiny.tokenize(AutoTokenizer.from_pretrained(model), ["a cat"])).logits.shape == (1, 5)


@pytest.mark.parametrize("name", ["./absent", "runs/absent", "absent", "/no/such/model", "a/b/c"])
def test_a_missing_folder_is_named(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(MinBertError, match=f"^The model folder {name} does not exist"):
        Predictor.from_pretrained(name, local_files_only=True)
