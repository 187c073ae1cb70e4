"""A heavy-tailed emission: Student's t, fitted as a Gaussian whose precision is hidden too."""

from math import pi
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxhmt.models.emissions import gaussian
from jaxhmt.models.emissions.family import Expect, register_emission

# Below, a spike on repeated values has unbounded likelihood; above, the density is all but Gaussian.
DOF_RANGE = (1.0, 200.0)


class StudentT(NamedTuple):
    """Student's t densities.

    Attributes:
        variances: The squared scale; the true variance is larger by `dof / (dof - 2)`.
        dof: Degrees of freedom. Fitting holds them from 1 to 200.
        means: The centres; fixed at zero if absent.
    """

    variances: Float[Array, "*rows states"]
    dof: Float[Array, "*rows states"]
    means: Float[Array, "*rows states"] | None = None


class _Statistics(NamedTuple):
    moments: gaussian.Moments  # weighted by the hidden precision
    precision: Array
    dispersion: Array  # precision - log(precision) - 1, whose mean decides the degrees of freedom


def _to_gaussian(emission: StudentT) -> gaussian.Gaussian:
    return gaussian.Gaussian(emission.variances, emission.means)


def _compute_log_density(emission: StudentT, w: Array) -> Array:
    dof, z = emission.dof, gaussian.standardize(_to_gaussian(emission), w)
    constant = (
        lax.lgamma((dof + 1) / 2)
        - lax.lgamma(dof / 2)
        - 0.5 * (jnp.log(pi * dof) + jnp.log(emission.variances))
    )
    return constant - (dof + 1) / 2 * jnp.log1p(z * z / dof)


def _sum_statistics(emission: StudentT, w: Array, expect: Expect) -> _Statistics:
    z = gaussian.standardize(_to_gaussian(emission), w)
    precision = (emission.dof + 1) / (emission.dof + z * z)
    moments = gaussian.Moments(
        None if emission.means is None else expect(precision * z), expect(precision * z * z)
    )
    return _Statistics(moments, expect(precision), expect(precision - jnp.log(precision) - 1))


def _run_m_step(emission: StudentT, averages: _Statistics, frozen: frozenset[str]) -> StudentT:
    scaled_gaussian = gaussian.maximize_moments(
        _to_gaussian(emission), averages.moments, frozen, averages.precision
    )

    def log_minus_digamma(shape: Array) -> Array:
        return jnp.log(shape) - lax.digamma(shape)

    # Solve f(dof / 2) = target for that function f. As f(a) is near 1 / (2 a), each step gains a digit.
    target = averages.dispersion + log_minus_digamma((emission.dof + 1) / 2)
    dof = lax.fori_loop(0, 12, lambda _, dof: dof * log_minus_digamma(dof / 2) / target, emission.dof)
    return StudentT(scaled_gaussian.variances, dof, scaled_gaussian.means)


def _draw_values(emission: StudentT, key: Array, shape: tuple[int, ...]) -> Array:
    noise = jax.random.t(key, jnp.broadcast_to(emission.dof, shape), shape, emission.variances.dtype)
    return gaussian.get_means(_to_gaussian(emission)) + jnp.sqrt(emission.variances) * noise


def _compute_moments(emission: StudentT) -> tuple[Array, Array]:
    inflation = jnp.where(emission.dof > 2, emission.dof / (emission.dof - 2), jnp.inf)
    return gaussian.get_means(_to_gaussian(emission)), emission.variances * inflation


def _apply_floor(emission: StudentT, floor: Array) -> StudentT:
    return emission._replace(
        variances=jnp.maximum(emission.variances, floor), dof=jnp.clip(emission.dof, *DOF_RANGE)
    )


register_emission(
    StudentT,
    tag="StudentT",
    log_density=_compute_log_density,
    statistics=_sum_statistics,
    maximize=_run_m_step,
    draw=_draw_values,
    moments=_compute_moments,
    floored=_apply_floor,
    to_free=lambda emission: emission._replace(
        variances=jnp.log(emission.variances), dof=jnp.log(emission.dof)
    ),
    from_free=lambda emission: emission._replace(
        variances=jnp.exp(emission.variances), dof=jnp.exp(emission.dof)
    ),
)
