"""The periodic convolution of node features that gives a trained prior its context."""

from itertools import product

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

KERNEL_WIDTH = 3  # in nodes, along each axis


def convolve_nodes(
    features: Float[Array, "batch *nodes inputs"], kernels: Float[Array, "neighbour_inputs outputs"]
) -> Float[Array, "batch *nodes outputs"]:
    """At each node, the features of its neighbours, in row-major order, times `kernels`."""
    widths = [(0, 0), *[(KERNEL_WIDTH // 2,) * 2] * (features.ndim - 2), (0, 0)]
    convolve = _multiply_neighbours if features.ndim == 3 else _convolve_padded  # whichever is faster
    return convolve(jnp.pad(features, widths, "wrap"), kernels)


def _multiply_neighbours(padded: Array, kernels: Array) -> Array:
    nodes = [size - KERNEL_WIDTH + 1 for size in padded.shape[1:-1]]
    neighbours = [
        padded[:, *(slice(start, start + size) for start, size in zip(corner, nodes, strict=True))]
        for corner in product(range(KERNEL_WIDTH), repeat=len(nodes))
    ]
    return jnp.tensordot(jnp.concatenate(neighbours, -1), kernels, 1, precision="highest")


@jax.custom_jvp
def _convolve_padded(padded: Array, kernels: Array) -> Array:
    ndim = padded.ndim - 2
    kernels, space = kernels.reshape(*(KERNEL_WIDTH,) * ndim, padded.shape[-1], -1), "DHW"[-ndim:]
    layouts = f"N{space}C", f"{space}IO", f"N{space}C"
    return lax.conv_general_dilated(
        padded, kernels, (1,) * ndim, "VALID", dimension_numbers=layouts, precision="highest"
    )


@_convolve_padded.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """Matrix products, because XLA's CPU backend is very slow at a transposed convolution inside a loop."""
    tangent = _multiply_neighbours(tangents[0], primals[1]) + _multiply_neighbours(primals[0], tangents[1])
    return _convolve_padded(*primals), tangent
