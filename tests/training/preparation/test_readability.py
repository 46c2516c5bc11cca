"""Sources that the tokenizer cannot read."""

import pytest
from support import tiny

from minbert_hf import MinBertError


@pytest.mark.parametrize("form", ["ภาพยนตร์เรื่องนี้ดีมาก{}", "ภาพยนตร์เรื่องนี้ดีมาก, a film {}!", "the cat {} 😀 😀 😀 😀 😀 😀"])
@pytest.mark.parametrize("role", ["train", "dev"])
def test_a_source_of_unknown_tokens_is_refused(fit, tmp_path, form, role):
    rows = [[form.format(number), mood] for number, mood in enumerate([*tiny.MOODS] * 5)]
    file = tiny.write_csv(tmp_path / "foreign.csv", [["text", "label"], *rows])
    with pytest.raises(MinBertError, match=r"foreign\.csv.*paraphrase-multilingual-MiniLM"):
        fit(f"tasks.sentiment.{role}={file}")
