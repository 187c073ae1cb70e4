"""A network of FFDNet's shape (Zhang, Zuo and Zhang, 2018), with random weights, for timing only."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

FEATURE_COUNTS = (5, *[64] * 14, 4)  # the input is four half-size phases and the noise level


def draw_kernels() -> list[Array]:
    rng = np.random.default_rng(0)
    return [
        jnp.asarray(rng.normal(0, (2 / 9 / inputs) ** 0.5, (3, 3, inputs, outputs)), jnp.float32)
        for inputs, outputs in pairwise(FEATURE_COUNTS)
    ]


@jax.jit
def apply_network(kernels: list[Array], image: Array, sigma: float) -> Array:
    rows, columns = (size // 2 for size in image.shape)
    phases = image.reshape(rows, 2, columns, 2).transpose(0, 2, 1, 3).reshape(1, rows, columns, 4)
    features = jnp.concatenate([phases, jnp.full_like(phases[..., :1], sigma)], -1)
    for index, kernel in enumerate(kernels):
        features = lax.conv_general_dilated(
            jax.nn.relu(features) if index else features,
            kernel,
            (1, 1),
            "SAME",
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            precision="highest",
        )
    return features.reshape(rows, columns, 2, 2).transpose(0, 2, 1, 3).reshape(image.shape)
