"""Datasets on the Hugging Face Hub."""

from pathlib import Path

from huggingface_hub import HfApi

from minbert_hf.model.errors import MinBertError
from minbert_hf.tables.arrow import dataset_table
from minbert_hf.tables.table import Table

TIMEOUT_SECONDS = 10


class HubDatasetError(MinBertError):
    """A dataset could not be loaded, so the next one is likely to fail as slowly."""


def read_hub_dataset(repo: str, subset: str | None, split: str, advice: str = "") -> Table:
    """One `split` of a dataset `repo`, or of a `subset` of it. `advice` ends the message if it cannot be loaded."""
    import datasets

    if Path(repo).exists():  # `load_dataset` would read that instead, and a card would publish its name
        raise MinBertError(f"{repo} is named as a Hub dataset, but is a local path. Name a file in it, or move it.")
    # `load_dataset` retries for a long time. After one quick look has failed, let it try only its cache.
    was_offline = datasets.config.HF_HUB_OFFLINE
    unreachable = None
    try:
        HfApi().dataset_info(repo, timeout=TIMEOUT_SECONDS)
    except Exception as error:  # the Hub's errors and those of its HTTP library share no narrower class
        unreachable = error
        datasets.config.HF_HUB_OFFLINE = True
    try:
        dataset = datasets.load_dataset(repo, subset, split=split)
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        cause = unreachable or error
        reason = str(cause).strip().partition("\n")[0] or type(cause).__name__
        verb = "reach" if unreachable else "load"
        raise HubDatasetError(f"Cannot {verb} the Hub dataset {repo} ({reason:.200}).{advice}") from None
    finally:
        datasets.config.HF_HUB_OFFLINE = was_offline
    name = f"{repo}/{subset}" if subset else repo
    return dataset_table(f"{name} ({split})", dataset)
