"""The state of a training run in a file, from which the same run resumes. It is not a saved model."""

import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxhmt._utils.files import open_atomically


def save_checkpoint(path: str | os.PathLike[str], run_digest: str, step: int, state: Any) -> None:
    with open_atomically(path, overwrite=True) as file:
        np.savez(file, *jax.tree.leaves(state), run_digest=run_digest, step=step)


def load_checkpoint[State](path: str | os.PathLike[str], run_digest: str, start: State) -> tuple[int, State]:
    """The number of finished steps and the state after them; or 0 and `start`, if there is no file yet."""
    if not Path(path).exists():
        return 0, start
    leaves, structure = jax.tree.flatten(start)
    try:
        with np.load(path, allow_pickle=False) as arrays:
            if str(arrays["run_digest"]) == run_digest:
                saved = [arrays[f"arr_{index}"] for index in range(len(leaves))]
                return int(arrays["step"]), jax.tree.unflatten(structure, saved)
    except Exception as error:  # zipfile and NumPy raise a dozen unrelated types on bad bytes
        raise ValueError(f"checkpoint {path} is damaged, or is not a checkpoint: {error}") from error
    raise ValueError(
        f"checkpoint {path} belongs to a run with other examples, another key or other options;"
        " delete it, or name another file"
    )
