"""The denoiser inside the solver: `denoise` for known white noise and no gaps, on a grid that moves."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmt._utils.batching import map_batch
from jaxhmt.denoising.config import DenoiseConfig, build_config
from jaxhmt.denoising.estimators import estimate_in_white_noise, estimate_on_principal_axes
from jaxhmt.denoising.prior import Prior
from jaxhmt.denoising.tiling import AxisTiling, map_tiles, merge_tiles
from jaxhmt.wavelets.pyramid import STATIC


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Denoiser:
    prior: Prior | None  # None fits a model in every call
    config: DenoiseConfig = field(metadata=STATIC)
    axes: tuple[AxisTiling, ...] = field(metadata=STATIC)

    def __call__(self, x: Array, level: Array, step: Array) -> Array:
        """`x`, which is `(signals, channels, *space)`, without white noise of standard deviation `level`."""

        def estimate_tiles(tiles: Array, _: Array, operands: Any) -> Array:
            step, prior = operands
            estimator = partial(estimate_in_white_noise, prior=prior, config=self.config, step=step)
            return map_batch(lambda tile: estimate_on_principal_axes(estimator, tile, None).noise, tiles)

        centred = x - x.mean(range(2, x.ndim), keepdims=True)
        noise = map_tiles(estimate_tiles, centred / level, True, self.axes, (step, self.prior))
        return x - level * jnp.asarray(merge_tiles(noise, self.axes))


def build_denoiser(shape: tuple[int, ...], prior: str | Prior, boundary: str) -> Denoiser:
    """For signals of `shape`, which is `(channels, *space)`. A trained prior is used by itself."""
    if not isinstance(prior, Prior) and (not isinstance(prior, str) or prior not in ("auto", "fit")):
        raise ValueError(
            f"prior must be 'auto', 'fit' or a Prior (see load_prior), not {type(prior).__name__}"
        )
    config, tilings, trained = build_config(shape, False, boundary=boundary, prior=prior)
    assert trained is None or isinstance(trained, Prior)
    return Denoiser(
        trained, config if trained is None else config._replace(patch_tree=None), tilings.denoising
    )
