"""Mistakes that are found before the first step."""

import pytest

from minbert_hf import MinBertError


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trackers=tensorbord", "Did you mean 'tensorboard'"),
        ("tasks.sentiment.metric=pearson", "`metric` must be accuracy or f1 or macro_f1"),
        ("layers=3", "the backbone has 2"),
        ("freeze=2", "freeze=encoder"),
        ("max_length=65", "at most 64"),
        ("tasks.sentiment.labels=[bad, good]", "line 3: the label 'fine'"),
        ("tasks.sentiment.train.labelled=false", "at least two different labels"),
        ("objectives.e={loss: cosent, tasks: sentiment}", "needs pairs"),
        ("data_dir=/no/such/folder", "is not a folder"),
    ],
)
def test_a_mistake_is_reported_before_the_folder_is_made(fit, tmp_path, override, message):
    with pytest.raises(MinBertError, match=message):
        fit(override)
    assert not (tmp_path / "run").exists()
