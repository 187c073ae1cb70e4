"""Centring and scaling data of any units, so that no square overflows and an offset costs no digits."""

from typing import Any, NamedTuple

from jax import lax

from jaxhmt._utils.arrays import get_array_namespace
from jaxhmt._utils.validation import is_traced


class Normalization(NamedTuple):
    """A centre and a positive scale, which broadcast against the data and have no gradient."""

    centre: Any
    scale: Any

    def apply(self, x: Any) -> Any:
        return (x - self.centre) / self.scale


def estimate_normalization(x: Any, axes: tuple[int, ...] | None = None) -> Normalization:
    """The map of `x` onto [-1, 1] along `axes`, ignoring NaN. Constant data get a scale of 1.

    It runs on the host, in the dtype of `x`, unless `x` is traced.
    """
    xp, x = get_array_namespace(x), lax.stop_gradient(x) if is_traced(x) else x
    low, high = (extreme(x, axes, keepdims=True) / 2 for extreme in (xp.nanmin, xp.nanmax))
    return Normalization(low + high, xp.where(high > low, high - low, 1))
