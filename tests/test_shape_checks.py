"""Positive controls for the check of shape annotations that every other test runs under."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
import pytest
from jax import Array
from jaxtyping import ArrayLike, Float

from jaxhmt.models import data_scale
from tests import cases
from tests.shape_checks import ShapeError, check_shapes


class Moments(NamedTuple):
    means: Float[Array, " rows"]
    variances: Float[Array, " rows"]


@check_shapes
def return_result(
    matrix: Float[Array, "rows columns"],
    result,
    weights: Float[ArrayLike, " columns"] | None = None,
    levels: Sequence[Float[Array, " nodes"]] = (),
) -> tuple[Float[Array, " rows"], Moments]:
    if matrix.size == 0:
        raise ValueError("matrix is empty")
    return result


VALID_ARGUMENTS = {
    "matrix": np.ones((2, 3)),
    "result": (np.ones(2), Moments(np.ones(5), np.ones(5))),
    "weights": np.ones(3),
    "levels": [np.ones(1), np.ones(2)],
}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"matrix": np.ones(2)}, r"matrix is float64\[2\], not Float\[rows columns\]"),
        ({"matrix": np.ones((2, 3), bool)}, "matrix is bool"),
        ({"weights": np.ones(2)}, "weights is"),
        ({"levels": [np.ones(1), np.ones((2, 2))]}, r"levels\[1\] is"),
        ({"result": (np.ones(3), None)}, r"return\[0\] is"),
        ({"result": (np.ones(2), Moments(np.ones(5), np.ones(4)))}, r"return\[1\].variances is"),
    ],
)
def test_each_kind_of_mismatch_is_reported(changes, message):
    return_result(**VALID_ARGUMENTS)
    with pytest.raises(ShapeError, match=message):
        return_result(**VALID_ARGUMENTS | changes)


def test_functions_own_error_takes_precedence():
    with pytest.raises(ValueError, match="matrix is empty"):
        return_result(np.ones(0), None)


def test_library_functions_are_checked_under_tracing():
    coeffs = cases.make_pyramid(levels=1, dtype=np.float32)
    jax.eval_shape(data_scale.count_coefficients, coeffs, np.ones(3, np.float32))
    with pytest.raises(ShapeError, match="count_coefficients: weights is int32"):
        jax.eval_shape(data_scale.count_coefficients, coeffs, np.ones(3, np.int32))
