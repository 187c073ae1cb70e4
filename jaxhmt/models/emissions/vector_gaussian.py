"""Gaussian vectors with full covariance: bands, channels or neighbours that share one state."""

from math import log, pi
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxhmt.models.emissions.family import Expect, register_emission
from jaxhmt.models.emissions.gaussian import Moments


class VectorGaussian(NamedTuple):
    """Multivariate Gaussians, for a `Pyramid` with `features`. With no `means`, they are fixed at zero."""

    covariances: Float[Array, "*rows states features features"]
    means: Float[Array, "*rows states features"] | None = None


def _matvec(matrix: Array, vector: Array) -> Array:
    return jnp.einsum("...ij,...j->...i", matrix, vector, precision="highest")


def _matmul(left: Array, right: Array) -> Array:
    return jnp.einsum("...ij,...jk->...ik", left, right, precision="highest")


def _outer(vector: Array) -> Array:
    return vector[..., :, None] * vector[..., None, :]


def _make_identity(emission: VectorGaussian) -> Array:
    return jnp.broadcast_to(
        jnp.eye(emission.covariances.shape[-1], dtype=emission.covariances.dtype), emission.covariances.shape
    )


def _get_means(emission: VectorGaussian) -> Array:
    return jnp.zeros_like(emission.covariances[..., 0]) if emission.means is None else emission.means


def _subtract_means(emission: VectorGaussian, w: Array) -> Array:
    return w if emission.means is None else w - emission.means


def _compute_whitening(emission: VectorGaussian) -> Array:
    """The inverse Cholesky factor: one small solve for each state, then products for each node."""
    return lax.linalg.triangular_solve(
        lax.linalg.cholesky(emission.covariances), _make_identity(emission), left_side=True, lower=True
    )


def _sum_log_diagonal(triangle: Array) -> Array:
    return jnp.log(jnp.diagonal(triangle, axis1=-2, axis2=-1)).sum(-1)


def _compute_log_density(emission: VectorGaussian, w: Array) -> Array:
    whitening = _compute_whitening(emission)
    distance = jnp.square(_matvec(whitening, _subtract_means(emission, w))).sum(-1)
    return _sum_log_diagonal(whitening) - 0.5 * (w.shape[-1] * log(2 * pi) + distance)


def _sum_statistics(emission: VectorGaussian, w: Array, expect: Expect) -> Moments:
    centred = _subtract_means(emission, w)
    return Moments(None if emission.means is None else expect(centred), expect(centred, centred))


def _maximize_moments(emission: VectorGaussian, moments: Moments, frozen: frozenset[str]) -> VectorGaussian:
    second = (moments.second + moments.second.mT) / 2
    if moments.first is None or "means" in frozen:
        return emission._replace(covariances=second)
    return VectorGaussian(second - _outer(moments.first), _get_means(emission) + moments.first)


def _compute_pseudo_statistics(emission: VectorGaussian, centre: VectorGaussian) -> Moments:
    offset = _subtract_means(emission, _get_means(centre))
    return Moments(None if emission.means is None else offset, centre.covariances + _outer(offset))


def _compute_divergence(p: VectorGaussian, q: VectorGaussian) -> Array:
    whitening = _compute_whitening(q)
    trace = (_matmul(whitening, _compute_pseudo_statistics(q, p).second) * whitening).sum((-2, -1))
    return (
        (trace - whitening.shape[-1]) / 2
        - _sum_log_diagonal(lax.linalg.cholesky(p.covariances))
        - _sum_log_diagonal(whitening)
    )


def _draw_values(emission: VectorGaussian, key: Array, shape: tuple[int, ...]) -> Array:
    factor = lax.linalg.cholesky(emission.covariances)
    return _get_means(emission) + _matvec(
        factor, jax.random.normal(key, (*shape, factor.shape[-1]), factor.dtype)
    )


def _estimate_clean(clean: VectorGaussian, noisy: VectorGaussian, w: Array) -> Array:
    whitening = _compute_whitening(noisy)
    gain = _matmul(clean.covariances, _matmul(whitening.mT, whitening))
    return _get_means(clean) + _matvec(gain, _subtract_means(clean, w))


def _apply_floor(emission: VectorGaussian, floor: Array) -> VectorGaussian:
    """Eigenvalues raised to `floor`, and far enough that the correlations have a Cholesky factor."""
    covariances = lax.stop_gradient(emission.covariances)  # eigenvectors have no derivative at ties

    def compute_eigenvalue_deficit(matrix: Array, minimum: Array | float) -> Array:
        values, vectors = jnp.linalg.eigh(matrix)
        return _matmul(vectors * jnp.maximum(minimum - values, 0)[..., None, :], vectors.mT)

    correction = compute_eigenvalue_deficit(covariances, floor[..., None])
    scales = _outer(jnp.sqrt(jnp.diagonal(covariances + correction, axis1=-2, axis2=-1)))
    correction += scales * compute_eigenvalue_deficit(
        (covariances + correction) / scales, 16 * scales.shape[-1] * float(jnp.finfo(scales.dtype).eps)
    )
    return emission._replace(covariances=emission.covariances + correction)


def _to_free(emission: VectorGaussian) -> VectorGaussian:
    """The Cholesky factor, with each row divided by its diagonal entry, whose logarithm replaces it."""
    factor = lax.linalg.cholesky(emission.covariances)
    diagonal = jnp.diagonal(factor, axis1=-2, axis2=-1)[..., None]
    return emission._replace(
        covariances=jnp.tril(factor / diagonal, -1) + _make_identity(emission) * jnp.log(diagonal)
    )


def _from_free(emission: VectorGaussian) -> VectorGaussian:
    diagonal = jnp.exp(jnp.diagonal(emission.covariances, axis1=-2, axis2=-1))[..., None]
    factor = (jnp.tril(emission.covariances, -1) + _make_identity(emission)) * diagonal
    return emission._replace(covariances=_matmul(factor, factor.mT))


register_emission(
    VectorGaussian,
    tag="VectorGaussian",
    log_density=_compute_log_density,
    statistics=_sum_statistics,
    maximize=_maximize_moments,
    draw=_draw_values,
    moments=lambda emission: (_get_means(emission), jnp.diagonal(emission.covariances, axis1=-2, axis2=-1)),
    divergence=_compute_divergence,
    pseudo_statistics=_compute_pseudo_statistics,
    add_variance=lambda e, amount: e._replace(
        covariances=e.covariances + amount[..., None, None] * _make_identity(e)
    ),
    estimate=_estimate_clean,
    floored=_apply_floor,
    to_free=_to_free,
    from_free=_from_free,
)
