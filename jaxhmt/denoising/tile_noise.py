"""A `NoiseModel` for each tile of a signal, and one that summarizes them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool

from jaxhmt._utils import compilation, validation, xla
from jaxhmt._utils.arrays import get_array_namespace
from jaxhmt._utils.batching import map_batch
from jaxhmt._utils.normalization import estimate_normalization
from jaxhmt.denoising.gaps import find_gaps, interpolate_gaps
from jaxhmt.denoising.tiling import AxisTiling, has_several_tiles, map_tiles, merge_tiles, repeat_for_tiles
from jaxhmt.noise import estimation
from jaxhmt.noise.arguments import NoiseRequest
from jaxhmt.noise.axes import HostOrTraced
from jaxhmt.noise.exclusions import find_exclusions
from jaxhmt.noise.impulses import find_impulses
from jaxhmt.noise.model import Channels, NoiseModel, drop_neutral_fields, transform_units

MIN_DRIFT = 1.5  # tiles whose levels are within this factor have the same noise
MIN_COLOURED_TILE_FRACTION = 0.2  # to extend their decision to the other tiles


def estimate_tile_models(
    x: HostOrTraced, request: NoiseRequest, axes: Sequence[AxisTiling], may_have_gaps: bool
) -> NoiseModel:
    """For `(signals, channels, *space)`, a model with the axes `(signals, *tile_counts, channels)`."""
    known, counts = repeat_for_tiles((replace(request.known, profile=None), request.counts), axes)
    if request.method is None:
        return known
    inputs = x, known.spectrum, counts
    program = _estimate_traced_tiles if validation.is_tracing(inputs) else _estimate_concrete_tiles
    shares_evidence = request.method == "auto" and has_several_tiles(axes)
    options = {"method": request.method, "may_have_gaps": may_have_gaps, "adds_coloured": shares_evidence}
    noise, *coloured = map_tiles(partial(program, **options), inputs, (True, False, False), axes, None)
    if coloured:
        noise = _extend_colour(noise, coloured[0], len(axes))
    noise = replace(noise, profile=drop_neutral_fields(noise).profile)  # varying noise takes longer to remove
    return replace(noise, **{name: value for name, value in vars(known).items() if value is not None})


def _extend_colour(noise: NoiseModel, coloured: NoiseModel, rank: int) -> NoiseModel:
    """`noise`, but `coloured` in tiles with no foreground of their own, if other tiles show such noise."""
    xp, tiles = get_array_namespace(noise), tuple(range(1, 1 + rank))
    is_coloured = (noise.spectrum != 1).any(tuple(range(-rank - 1, 0)))[..., None]
    count = is_coloured.sum(tiles, keepdims=True)
    mean_level = (noise.sigma * is_coloured).sum(tiles, keepdims=True) / count.clip(1).astype(
        noise.sigma.dtype
    )
    has_enough = count >= MIN_COLOURED_TILE_FRACTION * prod(is_coloured.shape[1:])
    is_extended = (has_enough & ~is_coloured & (coloured.sigma <= MIN_DRIFT * mean_level)).all(-1)
    return jax.tree.map(
        lambda new, old: xp.where(xp.expand_dims(is_extended, tuple(range(1 + rank, new.ndim))), new, old),
        coloured,
        noise,
    )


def summarize_tile_models(noise: NoiseModel, axes: Sequence[AxisTiling]) -> NoiseModel:
    """For each signal, the model of the tile with the median level, and a profile that spans all tiles."""
    xp, rank = get_array_namespace(noise), len(axes)
    flat = jax.tree.map(
        lambda leaf: leaf.reshape(len(leaf), -1, *leaf.shape[1 + rank :]), replace(noise, profile=None)
    )
    if flat.sigma.shape[1] == 1:
        summary = jax.tree.map(lambda leaf: leaf[:, 0], flat)
        return replace(summary, profile=None if noise.profile is None else merge_tiles(noise.profile, axes))
    levels = (flat.sigma / xp.maximum(flat.sigma.max(1, keepdims=True), np.finfo(flat.sigma.dtype).tiny)).sum(
        2
    )
    constant_counts = (levels == 0).sum(1, keepdims=True)
    median = xp.take_along_axis(levels.argsort(1), (constant_counts + levels.shape[1] - 1) // 2, 1)[:, 0]
    summary = jax.tree.map(lambda leaf: leaf[xp.arange(len(leaf)), median], flat)

    typical = repeat_for_tiles(summary, axes)
    ratio = noise.sigma / xp.where(typical.sigma == 0, 1, typical.sigma)
    has_drifted = (noise.sigma > 0) & ((ratio > MIN_DRIFT) | (ratio < 1 / MIN_DRIFT))
    if noise.gain is not None:  # then the level follows the signal
        has_drifted &= typical.gain == 0
    space = tuple(range(-rank, 0))
    if noise.profile is not None:
        has_drifted |= (noise.profile != 1).any(space)
    elif not validation.is_traced(has_drifted) and not has_drifted.any():
        return summary
    profile = xp.expand_dims(xp.where(has_drifted, ratio, 1), space) * (
        1 if noise.profile is None else noise.profile
    )
    profile = xp.broadcast_to(profile, (*ratio.shape, *(axis.tile_size for axis in axes)))
    return replace(summary, profile=merge_tiles(profile, axes))


def locate_impulses(x: HostOrTraced, axes: Sequence[AxisTiling]) -> HostOrTraced:
    """Whether each sample of `(signals, channels, *space)` is an impulse."""
    return merge_tiles(map_tiles(_find_impulses_in_tiles, x, True, axes, None), axes) > 0.5


@compilation.jit
def _find_impulses_in_tiles(x: Array, is_inside: Array, _: None) -> Array:
    # Padding counts as missing: reflected, an impulse at the border would look like a wider peak.
    channels = jnp.where(is_inside[:, None], x, jnp.nan).reshape(-1, *x.shape[2:])
    return map_batch(find_impulses, channels).reshape(x.shape).astype(x.dtype)


def _estimate_tiles(inputs: Any, is_inside: Array, _: None, **options: Any) -> list[NoiseModel]:
    return map_batch(partial(_estimate_tile, **options), *lax.stop_gradient(inputs), is_inside)


# Only an outermost jit accepts compiler options.
_estimate_concrete_tiles = compilation.jit(_estimate_tiles, compiler_options=xla.FAST_COMPILER_OPTIONS)
_estimate_traced_tiles = compilation.jit(_estimate_tiles)


def _estimate_tile(
    x: Channels,
    spectrum: Array | None,
    counts: NoiseModel | None,
    is_inside: Bool[Array, "*space"],
    *,
    method: str,
    may_have_gaps: bool,
    adds_coloured: bool,
) -> list[NoiseModel]:
    """The tile's model; and if `adds_coloured`, the one that it would have if its noise were coloured."""
    gaps, normalization = find_gaps(x, may_have_gaps), estimate_normalization(x, tuple(range(1, x.ndim)))
    normalized = jnp.nan_to_num(interpolate_gaps(normalization.apply(x), gaps))
    exclusions = jax.vmap(find_exclusions, (0, 0, None))(normalized, gaps.mask, is_inside)
    if method == "white":
        models = [estimation.estimate_white_noise(normalized, exclusions)]
    elif spectrum is not None:
        models = [estimation.estimate_level_of_spectrum(normalized, exclusions, spectrum)]
    else:
        evidence = estimation.gather_evidence(normalized, exclusions, method)
        build = partial(estimation.build_noise_model, normalized, exclusions, evidence, method)
        models = [build(), build(is_coloured=True)] if adds_coloured else [build()]

    def finish_model(noise: NoiseModel) -> NoiseModel:
        arguments = noise, normalized, gaps.mask, exclusions.unusable
        noise = gaps.run_if_present(partial(estimation.replace_sparse_channels, *arguments), noise)
        noise = transform_units(
            noise, jnp.nan_to_num(normalization.centre.ravel()), normalization.scale.ravel()
        )
        return noise if counts is None else estimation.prefer_plain_counts(noise, counts, x, gaps.mask)

    return list(map(finish_model, models))
