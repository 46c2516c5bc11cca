"""Arrays that follow from many rows, kept in the Hugging Face cache so that the next run need not compute them."""

import hashlib
import inspect
import json
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import cached_assets_path
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from minbert_hf.data.atomic import staged_file
from minbert_hf.model.errors import MinBertError
from minbert_hf.model.tokenization import Row

logger = logging.getLogger(__name__)

FEWEST_ROWS = 5000  # fewer take under a quarter of a second

Arrays = dict[str, np.ndarray]


def cached(compute: Callable[[], Arrays], rows: Sequence[Row], code: Callable, settings: str = "") -> Arrays:
    """The result of `compute`, which depends on nothing but the rows, the file that holds `code`, and `settings`."""
    if len(rows) < FEWEST_ROWS:
        return compute()
    key = hashlib.sha256(Path(inspect.getfile(code)).read_bytes() + json.dumps([settings, rows]).encode())
    try:
        path = cached_assets_path("minbert_hf", "prepared", key.hexdigest()) / "arrays.safetensors"
        path.parent.chmod(0o700)  # token ids can be read back as text
    except OSError as error:
        logger.info(f"Prepared rows are not cached: {error}")
        return compute()
    try:
        return load_file(path)
    except (OSError, SafetensorError):
        arrays = compute()
    try:
        with staged_file(path) as partial:
            save_file(arrays, partial)
    except MinBertError as error:
        logger.info(f"Prepared rows are not cached: {error}")
    return arrays
