"""Files and folders that appear whole or not at all."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from minbert_hf.model.errors import MinBertError

STAGING_PREFIX = ".partial-"
STAGING_NAME = re.compile(rf"{re.escape(STAGING_PREFIX)}[a-z0-9_]{{8}}")  # as `mkdtemp` makes them
# A staging folder holds these two files, and the new files under `files`.
LOCK_FILE = "lock"
MOVES_FILE = "moves.json"  # those of them that replace nothing, written just before they are moved
# Libraries written in Rust report a failed write as a plain `Exception` with this ending.
RUST_OS_ERROR = re.compile(r"\(os error (\d+)\)")


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Give an empty folder. If the block succeeds, each file written there replaces its namesake in `folder`."""
    with _write_errors_named(folder):
        folder.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=folder))
        try:
            with _held(staging):
                (staging / "files").mkdir()
                yield staging / "files"
                _move_into_place(staging, folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def staged_file(path: Path) -> Iterator[Path]:
    """Give a path to write to. If the block succeeds, that file replaces the one at `path`."""
    with staged(path.parent) as staging:
        yield staging / path.name


def write_text(path: Path, text: str) -> None:
    """Replace the file at `path` with `text` in UTF-8."""
    with staged_file(path) as partial:
        partial.write_text(text, encoding="utf-8")


def is_staging(path: Path) -> bool:
    """Whether `path` is one of the hidden folders in which `staged` works."""
    return bool(STAGING_NAME.fullmatch(path.name)) and path.is_dir()


def remove_abandoned(folder: Path, undo: bool = False) -> None:
    """Delete what killed processes were staging in `folder`. With `undo`, also the new files that they had moved."""
    for staging in filter(is_staging, list(folder.glob(f"{STAGING_PREFIX}*"))):
        with suppress(Timeout):  # its writer is alive
            with _held(staging):
                if undo and (staging / MOVES_FILE).exists():
                    remove_files(folder, json.loads((staging / MOVES_FILE).read_text(encoding="utf-8")))
            shutil.rmtree(staging)


def remove_files(folder: Path, names: list[str]) -> None:
    """Delete the files of these `names` in `folder`, and the folders within it that this leaves empty."""
    for name in map(Path, names):
        if name.is_absolute() or ".." in name.parts:  # the names may come from a file that someone else wrote
            continue
        (folder / name).unlink(missing_ok=True)
        for parent in name.parents[:-1]:
            with suppress(OSError):
                (folder / parent).rmdir()


@contextmanager
def _held(staging: Path) -> Iterator[None]:
    """The system releases this lock when a process dies, which is how abandoned files are told from live ones."""
    lock = FileLock(staging / LOCK_FILE, timeout=0)
    with suppress(NotImplementedError):  # some network file systems have no locks
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _move_into_place(staging: Path, folder: Path) -> None:
    source = staging / "files"
    names = sorted((path.relative_to(source) for path in source.rglob("*") if path.is_file()), key=_move_order)
    new = [name.as_posix() for name in names if not (folder / name).exists()]
    moves = staging / f"{MOVES_FILE}.unfinished"
    moves.write_text(json.dumps(new), encoding="utf-8")
    for name in names:
        with (source / name).open("r+b") as file:
            os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
        # A new file gets the usual mode, which `moves` has: safetensors makes its files readable by their owner alone.
        _copy_access(moves if name.as_posix() in new else folder / name, source / name)
    moves.rename(staging / MOVES_FILE)
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).replace(folder / name)


def _move_order(name: Path) -> tuple[bool, bool, Path]:
    """Weights come last, so whoever finds them finds all that they need. Their config comes just before."""
    return name.suffix in (".safetensors", ".onnx"), name == Path("config.json"), name


def _copy_access(source: Path, target: Path) -> None:
    """Whoever could read the file that is replaced can read the new one, and nobody else."""
    status = source.stat()
    mode = status.st_mode & 0o777
    if hasattr(os, "chown"):
        with suppress(OSError):  # only root may give a file away
            os.chown(target, status.st_uid, -1)
        with suppress(OSError):
            os.chown(target, -1, status.st_gid)
        if target.stat().st_gid != status.st_gid:
            mode &= ~0o070
    with suppress(PermissionError):  # some file systems have no modes
        target.chmod(mode)


@contextmanager
def _write_errors_named(folder: Path) -> Iterator[None]:
    try:
        yield
    except MinBertError:
        raise
    except (OSError, SafetensorError) as error:
        raise MinBertError(f"Cannot write to {folder}: {getattr(error, 'strerror', None) or error}.") from None
    except Exception as error:
        if found := RUST_OS_ERROR.search(str(error)):
            raise MinBertError(f"Cannot write to {folder}: {os.strerror(int(found[1]))}.") from None
        raise
