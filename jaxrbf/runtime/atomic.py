"""Writing a file, or a set of files, so that it appears whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that replaces `path` when the block ends, and is discarded if the block raises.

    As with `open`, a link is followed, an existing file keeps its permissions and a new one gets the
    usual ones. Only a process that is killed outright leaves its hidden `.jaxrbf-*.partial` file behind.
    """
    target = Path(os.path.realpath(path))
    partial = _hidden(target.parent)
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as file:  # a pipe or a device is written to, never replaced
                yield file
            return
        with open(partial, "xb") as file:
            with suppress(OSError):  # there is no such file yet, or the file system has no permissions
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    except BaseException as error:
        with suppress(OSError):
            partial.unlink()
        if isinstance(error, OSError) and error.errno and error.filename in (None, str(partial)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None  # name the caller's file
        raise
    _sync_folder(target.parent)


@contextmanager
def atomic_files(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """An empty folder, whose files replace all those of `names` in `folder` when the block ends.

    The old files leave, in the order of `names`, before the new ones come, in reverse. So old and new never
    stand together, and the first name is there only with all its fellows. An exception undoes everything.
    A process that is killed outright leaves the rest of both sets in a hidden `.jaxrbf-*.partial` folder.
    """
    hidden = _hidden(folder)
    old, new = hidden / "old", hidden / "new"
    moves: list[tuple[Path, Path]] = []
    try:
        old.mkdir(parents=True)
        new.mkdir()
        yield new
        for name in names:
            with suppress(OSError):  # one of the two is not there, or the file system has no permissions
                shutil.copymode(folder / name, new / name)
        moves += [(folder / name, old / name) for name in names if (folder / name).is_file()]
        moves += [(new / name, folder / name) for name in reversed(names) if (new / name).exists()]
        for source, target in moves:
            os.replace(source, target)
    except BaseException as error:
        for source, target in reversed(moves):
            if not os.path.lexists(source):
                os.replace(target, source)
        shutil.rmtree(hidden, ignore_errors=True)  # not in a `finally`: the old files must be back first
        if isinstance(error, OSError) and error.errno and hidden.name in str(error.filename):
            raise OSError(error.errno, error.strerror, os.fspath(folder)) from None
        raise
    _sync_folder(folder)
    shutil.rmtree(hidden, ignore_errors=True)


def _hidden(folder: Path) -> Path:
    return folder / f".jaxrbf-{secrets.token_hex(8)}.partial"


def _sync_folder(folder: Path) -> None:
    """Make the new name survive a power cut. Windows and some network file systems cannot."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
