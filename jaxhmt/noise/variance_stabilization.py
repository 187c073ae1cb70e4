"""The generalized Anscombe transform, which gives signal-dependent noise a constant variance.

For the variance `v(x) = sigma**2 + gain * (x - reference)`, its slope is `1 / sqrt(v(x) + 3 / 8 * gain**2)`.
Below the point where `v` is zero it continues as a line, so that it is invertible for any data.
"""

from math import sqrt
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class Stabilizer(NamedTuple):
    """The transform, which is zero at `origin` with the slope `1 / unit`. With no gain it is linear."""

    origin: Array
    unit: Array
    gain: Array

    def apply(self, x: Array) -> Array:
        """`x` in unit noise."""
        above = jnp.maximum(x - self.origin, self._get_zero_point())
        values = 2 * above / (self._compute_root(above) + self.unit)
        return values + (x - self.origin - above) / self._get_min_root()

    def invert(self, values: Array) -> Array:
        """The clean signal whose transform has this mean, by Makitalo and Foi's closed form (2011, 2013)."""
        above = jnp.maximum(values, 2 * self._get_zero_point() / (self._get_min_root() + self.unit))
        root = self.unit + self.gain * above / 2
        t = jnp.minimum(self.gain / (2 * root), sqrt(2 / 3))
        bias = self.gain * (1 / 4 + t * (sqrt(1.5) / 4 + t * (-11 / 8 + t * 5 / 8 * sqrt(1.5))))
        return self.origin + above * (self.unit + root) / 2 + (values - above) * self._get_min_root() + bias

    def compute_inverse_slope(self, x: Array) -> Array:
        """The change in `x` for a unit change in its transform."""
        return self._compute_root(jnp.maximum(x - self.origin, self._get_zero_point()))

    def clip_to_support(self, mean: Array, minimum: Array) -> Array:
        """`mean`, but no lower than both the `minimum` of the data and the point of zero variance."""
        return jnp.maximum(mean, jnp.minimum(self.origin + self._get_zero_point(), minimum))

    def _compute_root(self, above: Array) -> Array:
        return jnp.sqrt(jnp.maximum(self.unit**2 + self.gain * above, 3 / 8 * self.gain**2))

    def _get_min_root(self) -> Array:
        return jnp.where(self.gain > 0, sqrt(3 / 8) * self.gain, self.unit)

    def _get_zero_point(self) -> Array:
        """Where the variance is zero, relative to `origin`; without a gain, far below any data."""
        has_gain = self.gain > 0
        return jnp.where(
            has_gain, 3 / 8 * self.gain - self.unit**2 / jnp.where(has_gain, self.gain, 1), -1e12
        )


def build_stabilizer(sigma: Array, gain: Array, reference: Array) -> Stabilizer:
    """The transform for data around zero. Its origin is there, or else at the point of zero variance."""
    variance = sigma**2 - gain * reference
    origin = jnp.where(variance < 0, -variance / jnp.where(variance < 0, gain, 1), 0)
    return Stabilizer(origin, jnp.sqrt(jnp.maximum(variance, 0) + 3 / 8 * gain**2), gain)
