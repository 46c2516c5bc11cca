"""Files and folders that appear whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from minbert_hf.model.errors import MinBertError

STAGING_PREFIX = ".partial-"


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Give an empty folder. If the block succeeds, each file written there replaces its namesake in `folder`."""
    staging = None
    try:
        folder.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=folder))
        yield staging
        files = [path for path in staging.rglob("*") if path.is_file()]
        (probe := staging / STAGING_PREFIX).touch()
        for path in files:
            shutil.copymode(probe, path)  # safetensors makes its files readable by their owner alone
            with path.open("r+b") as file:
                os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
        # Weights come last: whoever finds them finds all that they need.
        for path in sorted(files, key=lambda path: path.suffix in (".safetensors", ".onnx")):
            target = folder / path.relative_to(staging)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
    except (OSError, SafetensorError) as error:
        raise MinBertError(f"Cannot write to {folder}: {getattr(error, 'strerror', None) or error}.") from None
    finally:
        if staging:
            shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def staged_file(path: Path) -> Iterator[Path]:
    with staged(path.parent) as staging:
        yield staging / path.name


def write_text(path: Path, text: str) -> None:
    with staged_file(path) as partial:
        partial.write_text(text, encoding="utf-8")
