"""The result of `signal_posterior`."""

from typing import Any, NamedTuple, Self

import jax
from jax import Array
from jaxtyping import Float, Inexact, Int

from jaxhmt.noise.model import NoiseModel


class _Arrays(NamedTuple):
    mean: Inexact[Array, "*shape"]
    std: Float[Array, "*shape"]
    sigma: Float[Array, "..."]
    status: Int[Array, "*batch"]


@jax.tree_util.register_pytree_with_keys_class
class SignalPosterior(_Arrays):
    """The posterior of the clean signal. It unpacks into its first four attributes.

    Attributes:
        mean: What `denoise` returns.
        std: For each sample, the standard deviation of the mean's error; if complex, of one part.
        sigma: The noise's standard deviation, as given or estimated: for each signal and channel; or shaped
            as `x`, for a `sigma` of that shape, `noise="varying"`, `noise="poisson"` or a model with a gain.
        status: For each signal, `Status.CONVERGED`, or `NOT_FINITE` where bad traced values made it NaN.
        noise: The `NoiseModel` that was used. For an input of several tiles, see `estimate_noise_model`.
    """

    noise: NoiseModel = None  # pyright: ignore[reportAssignmentType]  # as `_make` leaves it

    def __new__(cls, mean: Any, std: Any, sigma: Any, status: Any, noise: Any = None) -> Self:
        posterior = super().__new__(cls, mean, std, sigma, status)
        posterior.noise = noise
        return posterior

    def _replace(self, **changes: Any) -> Self:  # pyright: ignore[reportIncompatibleMethodOverride]
        return type(self)(**self._asdict() | {"noise": self.noise} | changes)

    __replace__ = _replace  # pyright: ignore[reportAssignmentType]

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], None]:
        return [
            (jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in (*self._fields, "noise")
        ], None

    @classmethod
    def tree_unflatten(cls, _: None, children: Any) -> Self:
        return cls(*children)
