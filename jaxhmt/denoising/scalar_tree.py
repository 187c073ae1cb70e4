"""The paper's estimator (section 5.1) for one signal in unit white noise: a scalar model, fitted to it."""

from collections.abc import Sequence
from dataclasses import replace

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxhmt._utils.arrays import repeat_trailing_axes
from jaxhmt.denoising.config import DenoiseConfig
from jaxhmt.fitting.em import fit
from jaxhmt.inference import queries, state_layout
from jaxhmt.inference.graph import Staged, StepPosterior
from jaxhmt.inference.semirings import SCALED
from jaxhmt.models.emissions.gaussian import Gaussian
from jaxhmt.models.initialization import init
from jaxhmt.models.layout import Layout, Nodes, build_layout
from jaxhmt.models.params import Params
from jaxhmt.noise.model import Estimate
from jaxhmt.wavelets.pyramid import Pyramid
from jaxhmt.wavelets.transforms import dwt, idwt

DECIMATED_PASS_COUNT = 5


def fit_scalar_model(coeffs: Pyramid, model: str, state_count: int, pass_count: int) -> Params:
    """A scale-tied model of the clean coefficients, whose first state holds no signal at all.

    EM takes a fixed number of passes: run to convergence on a single signal, it goes on to explain chance
    clusters of noise. No gradient flows through it.
    """
    start = init(coeffs, states=state_count, model=model, noise_variance=1.0)
    return fit(
        start,
        coeffs,
        max_steps=pass_count,
        tol=0,
        noise_variance=1.0,
        frozen=[0],
        accelerate=False,
        min_variance=0,
        keep_zeros=False,
    ).params


def compute_noise_posterior(
    params: Params, layout: Layout, noise_state_inflation: float = 1
) -> tuple[Array, Staged]:
    """The log-likelihood, and by stages, the posterior mean and variance of each coefficient's noise.

    The mean is what `shrink` subtracts, if the variance of the noise-only state is not inflated.
    """
    clean = params.emission.variances
    noisy = replace(params, emission=Gaussian((clean + 1).at[..., 0].multiply(noise_state_inflation)))

    def summarize(nodes: Nodes, posterior: StepPosterior) -> tuple[Array, Array]:
        w, gains = nodes.values, nodes.tables
        gain, squared_gain = (
            state_layout.average(posterior.states, power) for power in (gains, gains * gains)
        )
        return (1 - gain) * w, gain + jnp.maximum(squared_gain - gain * gain, 0) * w * w

    problem = layout.build_problem(noisy, clean / (clean + 1))
    return queries.compute_expectations(problem, SCALED, summarize)[:2]


def estimate_decimated_noise(x: Float[Array, "1 *space"], noise_std: None, config: DenoiseConfig) -> Estimate:
    """The estimate for periodic `x` from one decimated transform. It does not support varying noise."""
    coeffs = dwt(x, config.wavelets[0], config.depth, ndim=x.ndim - 1)
    params = fit_scalar_model(coeffs, config.model, config.state_count, DECIMATED_PASS_COUNT)
    layout = build_layout(params.structure, None, coeffs)
    stages = compute_noise_posterior(params, layout)[1]
    noise, variances = (layout.to_levels(list(part)) for part in zip(*stages, strict=True))
    assert coeffs.approx is not None
    noise = idwt(replace(coeffs, details=noise, approx=jnp.zeros_like(coeffs.approx)))
    return Estimate(noise, spread_decimated_variances(variances))


def spread_decimated_variances(levels: Sequence[Array]) -> Float[Array, "1 *space"]:
    """Each coefficient's variance, spread evenly over the samples beneath it. The scaling ones have 1."""
    variance, ndim = jnp.ones_like(levels[0][:, 0]), levels[0].ndim - 2
    for level in levels:
        variance = repeat_trailing_axes((variance + level.sum(1)) / 2**ndim, ndim)
    return variance
