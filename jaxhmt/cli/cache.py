"""JAX's persistent compilation cache, made private, bounded and self-repairing."""

import os
import re
import shutil
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs
lazy import jax

from jaxhmt.cli.termination import defer_termination

MAX_BYTES = 2**29
ENTRY_NAME = re.compile(r".*-(cache|atime)|\.lockfile|xla_gpu_.*")
ERROR_MESSAGE = re.compile(r"Error (reading|writing) persistent compilation cache entry for '(.*?)'")


class UntrustedDirectoryError(Exception):
    """A cache directory that cannot be made private."""


def configure_cache() -> None:
    """Enable the cache for this process if its directory is usable, and otherwise disable it."""
    location = os.environ.get("JAX_COMPILATION_CACHE_DIR", platformdirs.user_cache_dir("jaxhmt"))
    if not location or "://" in location or not jax.config.jax_enable_compilation_cache:
        return
    directory = Path(location)
    try:
        make_directory_private(directory)
    except (OSError, UntrustedDirectoryError) as error:
        if isinstance(error, UntrustedDirectoryError):  # a read-only home directory needs no warning
            print(
                f"jaxhmt: warning: the compilation cache {directory} is not used: {error};"
                " set JAX_COMPILATION_CACHE_DIR to a new directory",
                file=sys.stderr,
            )
        jax.config.update("jax_enable_compilation_cache", False)
        return
    defaults = {
        "jax_compilation_cache_dir": location,
        "jax_persistent_cache_min_compile_time_secs": 0,
        # Eviction takes a lock file, which a read-only directory cannot hold.
        "jax_compilation_cache_max_size": MAX_BYTES if os.access(directory, os.W_OK) else -1,
    }
    for name, value in defaults.items():
        if name.upper() not in os.environ:
            jax.config.update(name, value)
    _remove_entries_on_error(directory)


def make_directory_private(directory: Path) -> None:
    """Create `directory` or restrict it to mode 0700, and empty it if others could have written to it."""
    directory.mkdir(0o700, parents=True, exist_ok=True)
    if sys.platform == "win32":  # access control lists, not modes
        return
    status = directory.stat()
    if status.st_uid != os.geteuid():
        raise UntrustedDirectoryError("another user owns it")
    if not status.st_mode & 0o077:
        return
    if not all(ENTRY_NAME.fullmatch(name) for name in os.listdir(directory)):
        raise UntrustedDirectoryError("other users have access to it, and it holds unrelated files")
    with defer_termination():
        directory.chmod(0o700)
        try:
            entries = list(directory.iterdir())
            if status.st_mode & 0o022 or any(entry.lstat().st_mode & 0o022 for entry in entries):
                for entry in entries:
                    shutil.rmtree(entry) if entry.is_dir(follow_symlinks=False) else entry.unlink()
        except OSError:
            directory.chmod(status.st_mode)  # mode 0700 would mark the remaining entries as trusted
            raise


def _remove_entries_on_error(directory: Path) -> None:
    """JAX reports an unreadable entry as a warning and recompiles, but never overwrites an existing file."""
    show_other_warning = warnings.showwarning

    def show_warning(message: Warning | str, *arguments: Any, **options: Any) -> None:
        if not (match := ERROR_MESSAGE.match(str(message))):
            show_other_warning(message, *arguments, **options)
        elif match[1] == "reading":  # the message names the function, which has an entry for each shape
            for entry in directory.glob(f"{match[2]}-*-cache"):
                with suppress(OSError):
                    entry.unlink()

    warnings.filterwarnings("always", ERROR_MESSAGE.pattern)
    warnings.showwarning = show_warning
