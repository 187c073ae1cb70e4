"""Compiles and calls the scalar C implementation of the EM pass."""

import ctypes
import subprocess
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

import jaxhmt as hmt


@cache
def _compile_em_passes() -> Callable[..., None]:
    with tempfile.TemporaryDirectory() as directory:
        library = Path(directory) / "c_baseline.so"
        source = Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library, "-lm"], check=True)
        function = ctypes.CDLL(str(library)).run_em_passes
    array_type = np.ctypeslib.ndpointer(np.float64, flags="C")
    function.argtypes = [
        array_type,
        ctypes.c_ssize_t,
        ctypes.c_int,
        ctypes.c_int,
        *[array_type] * 5,
        ctypes.c_int,
        array_type,
    ]
    function.restype = None
    return function


def _order_depth_first(level: np.ndarray, depth: int, ndim: int) -> np.ndarray:
    """Flatten `(forests, *space)` to `(forests, nodes)` in depth-first order, so siblings are adjacent."""
    axes = [(size >> depth, *[2] * depth) for size in level.shape[1:]]
    split = level.reshape(len(level), *(size for axis in axes for size in axis))
    order = [1 + axis * (depth + 1) + digit for digit in range(depth + 1) for axis in range(ndim)]
    return split.transpose(0, *order).reshape(len(level), -1)


def make_em_runner(params: hmt.Params, coeffs: hmt.Pyramid) -> Callable[[int], np.ndarray]:
    """Return a function that runs EM passes from `params` and returns the log-likelihood before each.

    Every band of every observation is a forest with its own parameters, as under `vmap`. All conversion
    and allocation happens here, so none of it is timed.
    """
    ndim, depth = coeffs.ndim, len(coeffs.details)
    levels = [np.asarray(level, float).reshape(-1, *level.shape[-ndim:]) for level in coeffs.details]
    forests = np.concatenate([_order_depth_first(level, i, ndim) for i, level in enumerate(levels)], axis=1)
    initial = np.asarray(params.initial, float).reshape(-1, 1, 1, 2).repeat(2, axis=2)
    transitions = np.moveaxis(np.asarray(params.transitions, float), -4, -3).reshape(-1, depth - 1, 2, 2)
    initial_transitions = np.concatenate([initial, transitions], axis=1)
    initial_variances = np.moveaxis(np.asarray(params.emission.variances, float), -3, -2).reshape(
        -1, depth, 2
    )
    scratch = np.ones((3, forests.shape[1], 2))
    root_count, run_em_passes = levels[0][0].size, _compile_em_passes()

    def run_passes(pass_count: int) -> np.ndarray:
        history = np.zeros(pass_count)
        for w, forest_transitions, variances in zip(
            forests, initial_transitions.copy(), initial_variances.copy(), strict=True
        ):
            run_em_passes(
                w, root_count, depth, 2**ndim, forest_transitions, variances, *scratch, pass_count, history
            )
        return history

    return run_passes
