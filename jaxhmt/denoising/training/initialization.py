"""The sizes of a prior for each number of space axes, and its parameters before training."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxhmt.denoising import patches
from jaxhmt.denoising.convolution import KERNEL_WIDTH
from jaxhmt.denoising.prior import Prior, Stages


class Architecture(NamedTuple):
    width: int
    depth: int
    filter_count: int
    context_count: int
    margin: int


ARCHITECTURES = {
    1: Architecture(width=16, depth=7, filter_count=32, context_count=16, margin=64),
    2: Architecture(width=6, depth=3, filter_count=64, context_count=32, margin=8),
    3: Architecture(width=4, depth=2, filter_count=96, context_count=16, margin=4),
}
RESPONSE_LIMIT = 32  # in units of the noise


def initialize_prior(
    rng: np.random.Generator, ndim: int, architecture: Architecture, stage_count: int, state_count: int
) -> Prior:
    """Each stage is a mild shrinkage in a tight frame. The context starts with no effect."""
    width, depth, filter_count, context_count, margin = architecture

    def broadcast(value: Any, *shape: int) -> Any:
        return np.broadcast_to(value, (stage_count, depth, *shape))

    def draw_matrix(std: float, row_count: int, column_count: int) -> Any:
        return rng.normal(0, std, (stage_count, depth, row_count, column_count))

    frames = np.array([_draw_frame(rng, ndim, width, filter_count) for _ in range(stage_count * depth)])
    frames = frames.reshape(stage_count, depth, filter_count, -1)
    redundancy, kernel_size = np.sqrt(filter_count / width**ndim), KERNEL_WIDTH**ndim * context_count
    stages = Stages(
        analysis=frames * redundancy,
        synthesis=frames / redundancy * (0.25 ** np.arange(depth))[::-1, None, None],
        tails=draw_matrix(0.3 / filter_count**0.5, state_count, filter_count),
        offsets=broadcast(0, state_count),
        transition_logits=broadcast(np.eye(state_count), state_count, state_count),
        state_gains=broadcast(0, state_count, filter_count),
        energy_gains=broadcast(1.5, filter_count),
        base_gains=broadcast(-2, filter_count),
        residual_energies=broadcast(0.3, filter_count),
        restore_steps=broadcast(0.5, filter_count),
        remove_steps=broadcast(0.7, filter_count),
        log_errors=broadcast(np.log(0.15 / stage_count / depth), state_count),
        response_limits=broadcast(RESPONSE_LIMIT),
        context_inputs=draw_matrix(filter_count**-0.5, filter_count, context_count),
        context_offsets=broadcast(0, context_count),
        context_kernels=draw_matrix(0.7 / kernel_size**0.5, kernel_size, context_count),
        context_evidence=broadcast(0, state_count, context_count),
        context_gains=broadcast(0, context_count, filter_count),
        context_errors=broadcast(0, context_count),
        guide_context=broadcast(0, context_count, context_count),
        guide_weights=broadcast(0.7, filter_count),
        guide_gains=broadcast(0.5, filter_count),
        guide_thresholds=broadcast(1),
        gain_errors=broadcast(0, filter_count),
        pooled_context=broadcast(0, context_count, context_count),
        pooled_evidence=broadcast(0),
    )
    return Prior(jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), stages), ndim, width, margin)


def _draw_frame(rng: np.random.Generator, ndim: int, width: int, filter_count: int) -> np.ndarray:
    """The tight frame that is nearest to tapered sinusoids of random frequencies."""
    positions = patches.list_positions(width, ndim) + 0.5
    taper = np.sqrt(np.sin(np.pi * positions / width).prod(1))
    frequencies = rng.uniform(-1, 1, (filter_count // 2, ndim))
    frequencies *= np.pi * np.abs(frequencies).max(1, keepdims=True) ** 0.7
    phases = frequencies @ positions.T
    atoms = np.concatenate([np.cos(phases), np.sin(phases)]) * taper
    atoms += rng.normal(0, 0.02, atoms.shape) - atoms.mean(1, keepdims=True)
    left, _, right = np.linalg.svd(atoms, full_matrices=False)
    return left @ right
