"""Additive Gaussian noise on the details, which widens every state by its variance (equation 9)."""

from dataclasses import replace
from functools import reduce
from math import prod

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float

from jaxhmt._utils import validation
from jaxhmt.models.emissions.family import get_family
from jaxhmt.models.params import Params, Structure
from jaxhmt.wavelets.filters import compute_noise_gains
from jaxhmt.wavelets.pyramid import Pyramid


def check_noise(
    name: str, value: ArrayLike, structure: Structure, coeffs: Pyramid, exponent: float
) -> Float[Array, "..."]:
    """A noise level, as one number or as one for each parameter row, then with an axis for the states.

    One number describes white noise in the samples, which a biorthogonal wavelet scales in each band. The
    level is the variance to the power `exponent`.
    """
    value, rows = validation.as_float(name, value, coeffs.details[0].dtype), structure.row_shape
    if value.ndim not in (0, len(rows)):
        raise ValueError(
            f"{name} must be one number, or one for each parameter row, {rows}; not {value.shape}"
        )
    validation.require_broadcast(name, value.shape, rows, "the parameter rows")
    if structure.scaling is not None:
        raise ValueError(
            f"{name} cannot be used with a model of the scaling coefficients, which are not denoised"
        )
    if not value.ndim and (gains := _compute_row_gains(name, structure, coeffs)) is not None:
        value = value * (gains**exponent).astype(value.dtype)
    return validation.check_non_negative(name, value[..., None] if value.ndim else value)


def check_optional_noise(
    name: str, value: ArrayLike, structure: Structure, coeffs: Pyramid, exponent: float
) -> Float[Array, "..."] | None:
    """`check_noise`, but None for the default of zero."""
    is_zero = isinstance(value, int | float | np.number) and value == 0
    return None if is_zero else check_noise(name, value, structure, coeffs, exponent)


def add_noise_variance(params: Params, variance: Float[Array, "..."] | None) -> Params:
    """The model of the coefficients once noise of `variance` is added."""
    if variance is None:
        return params
    amount = jnp.broadcast_to(variance, (*params.structure.row_shape, params.state_count))
    return replace(params, emission=get_family(params.emission).add_variance(params.emission, amount))


def _compute_row_gains(name: str, structure: Structure, coeffs: Pyramid) -> Float[np.ndarray, "*rows"] | None:
    """The variance of unit white noise in each parameter row; None if it is one in all."""
    depth = len(coeffs.details)
    sizes = [size << coeffs.decimated for size in coeffs.get_space_shape(-1)]
    by_axis = [compute_noise_gains(coeffs.wavelet, size, depth) for size in sizes]
    if by_axis[0] is None:
        return None
    gains = np.array([reduce(np.kron, level)[1:] for level in zip(*by_axis, strict=True)])  # pyright: ignore[reportArgumentType]
    if structure.tying == "labels" or (structure.bands or 1) != gains.shape[1]:
        raise ValueError(
            f"coeffs.wavelet gives each band another noise variance, but the model ties bands together; use"
            f" init with tying='scale', or pass a {name} for each parameter row"
        )
    if structure.tying == "scale":
        return gains.reshape(structure.row_shape)
    row_counts = prod(structure.space or ()) << coeffs.ndim * np.arange(depth)
    return np.concatenate(list(map(np.repeat, gains, row_counts)))
