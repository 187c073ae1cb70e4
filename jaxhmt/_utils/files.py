"""Atomic file writes."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def open_atomically(path: str | os.PathLike[str], *, overwrite: bool) -> Iterator[BinaryIO]:
    """A temporary file that replaces `path` when the block succeeds, and is deleted otherwise."""
    target = Path(path).resolve()
    temporary = target.with_name(f".jaxhmt-{secrets.token_hex(8)}")
    try:
        with temporary.open("xb+") as file:
            if target.exists():
                shutil.copymode(target, temporary)  # a private file stays private
            yield file
            file.flush()
            os.fsync(file.fileno())
        if not overwrite and target.exists():
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), os.fspath(path))
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
