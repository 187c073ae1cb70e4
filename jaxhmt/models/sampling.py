"""Drawing states and coefficients from a model, or from its posterior given data."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Int

from jaxhmt._utils import compilation, sharding, validation, xla
from jaxhmt._utils.arrays import append_axes, safe_log
from jaxhmt._utils.batching import map_samples
from jaxhmt.inference import queries
from jaxhmt.models.emissions.family import Emission, get_family
from jaxhmt.models.emissions.gaussian import Gaussian
from jaxhmt.models.emissions.vector_gaussian import VectorGaussian
from jaxhmt.models.inputs import require_decimated, validate_inputs
from jaxhmt.models.layout import Nodes, build_layout
from jaxhmt.models.noise import add_noise_variance, check_optional_noise
from jaxhmt.models.params import Params, check_compatible
from jaxhmt.wavelets.pyramid import DUAL_TREE, Pyramid, place_like_pyramid, restore_complex


class Sample(NamedTuple):
    """Coefficients drawn from a model, and for each level the states that they were drawn in."""

    coeffs: Pyramid
    states: tuple[Int[Array, "*nodes"], ...]


def sample(key: Array, params: Params, like: Pyramid) -> Sample:
    """Draw a `Pyramid` shaped as `like`; `idwt` of it is a synthetic signal or texture.

    The scaling coefficients are drawn too if the model has them, and are otherwise those of `like`, which
    must have no mask.
    """
    params, checked = check_compatible(params, like, "like")
    require_decimated("sample", like)
    if like.mask is not None:
        raise ValueError(
            "like has a mask, but sample draws every detail and conditions on none. Pass"
            " dataclasses.replace(like, mask=None), or use sample_posterior to draw the masked details"
        )
    validation.require_key(key)
    coeffs, states = _sample(key, params, checked)
    return Sample(restore_complex(coeffs, like), states)


def sample_posterior(
    key: Array, params: Params, coeffs: Pyramid, sigma: ArrayLike = 0, *, sample_count: int
) -> Sample:
    """Exact joint draws of the clean coefficients and the states, given `coeffs`, on a new leading axis.

    The states are drawn from the roots down, and then each coefficient from its state's Wiener posterior, so
    the mean of the draws is `shrink`. Masked details are drawn from their state alone. The scaling
    coefficients have a flat prior: each draw adds noise of the coarsest level's size to them.

    Args:
        params: As for `shrink`, and so is `sigma`. Without noise, any emission that can be drawn serves.
        coeffs: Decimated coefficients.

    Example:
        >>> params = hmt.tree_params([1.0], [], [[3.0]])  # the posterior has mean 3 and variance 0.75
        >>> coeffs = hmt.Pyramid([np.array([[4.0]])], ndim=1)
        >>> draws = hmt.sample_posterior(jax.random.key(0), params, coeffs, 1.0, sample_count=9000).coeffs
        >>> round(float(draws.details[0].mean()), 1), bool(abs(draws.details[0].var() - 0.75) < 0.05)
        (3.0, True)
    """
    params, noisy, _ = validate_inputs(params, coeffs)
    require_decimated("sample_posterior", noisy)
    noise_std = check_optional_noise("sigma", sigma, params.structure, noisy, 0.5)
    if noise_std is not None and noisy.wavelet == DUAL_TREE:
        raise ValueError("coeffs come from dtcwt, whose redundancy would make the draws too narrow; use dwt")
    sample_count = validation.require_sampling(key, sample_count)
    draws, states = _sample_posterior(key, params, noisy, noise_std, sample_count=sample_count)
    return Sample(restore_complex(draws, coeffs), states)


def _to_philox_key(key: Array) -> Array:
    """A key whose uniform numbers come three times as fast on a CPU as the default kind's."""
    return jax.random.wrap_key_data(jax.random.bits(key, (2,), "uint32"), impl="philox4x32")


def _select_states[Tree](tables: Tree, states: Array, axis: int) -> Tree:
    """At each node, its state's entry of a pytree whose state axis is `axis`."""

    def select_state(leaf: Array) -> Array:
        selected, *others = jnp.unstack(leaf, axis=axis)
        for state, values in enumerate(others, start=1):
            selected = jnp.where(append_axes(states, values) == state, values, selected)
        return selected

    return jax.tree.map(select_state, tables)


def _draw_values(key: Array, emission: Emission, states: Array, axis: int) -> Array:
    """One coefficient for each of `states`, from an emission whose state axis is `axis`."""
    return get_family(emission).draw(_select_states(emission, states, axis), key, states.shape)


def _draw_clean_values(key: Array, nodes: Nodes, states: Array) -> Array:
    """One stage's clean coefficients, given their states. `nodes.tables` are the clean emission and `sigma`.

    A draw from the prior, less its own estimate from a simulated observation, is a draw of the error.
    """
    noisy, (clean, sigma) = _select_states((nodes.emission, nodes.tables), states, 1)
    family, (prior_key, noise_key) = get_family(clean), jax.random.split(key)
    from_prior, values = family.draw(clean, prior_key, states.shape), nodes.values
    if sigma is not None:
        noise = append_axes(sigma, values) * jax.random.normal(noise_key, values.shape, values.dtype)
        error = from_prior - family.estimate(clean, noisy, from_prior + noise)
        values = family.estimate(clean, noisy, values) + error
    if nodes.is_observed is None:
        return values
    return jnp.where(append_axes(nodes.is_observed, values), values, from_prior)


@compilation.jit
@sharding.run_on_any_mesh()
def _sample_posterior(
    key: Array, params: Params, coeffs: Pyramid, sigma: Array | None, *, sample_count: int
) -> Sample:
    layout, structure = build_layout(params.structure, params.labels, coeffs), params.structure
    noisy = add_noise_variance(params, None if sigma is None else jnp.square(sigma))
    by_row = None if sigma is None else jnp.broadcast_to(sigma, (*structure.row_shape, params.state_count))
    problem = layout.build_problem(noisy, (params.emission, by_row))

    def draw(key: Array) -> Sample:
        state_key, approx_key, *value_keys = jax.random.split(key, 2 + len(problem.data))
        states, total = queries.draw_posterior_states(problem, _to_philox_key(state_key))
        values = list(map(_draw_clean_values, value_keys, problem.data, states))
        details, states = (
            queries.finalize_levels(problem, layout.graph.to_levels(staged), total)
            for staged in (values, states)
        )
        approx = coeffs.approx
        if approx is not None and sigma is not None:
            approx += sigma.ravel()[0] * jax.random.normal(approx_key, approx.shape, approx.dtype)
        return Sample(replace(coeffs, details=details, approx=approx, mask=None), states)

    return map_samples(draw, key, sample_count, sum(level.size for level in coeffs.details))


@compilation.jit
@sharding.run_on_any_mesh(place_like_pyramid)
def _sample(key: Array, params: Params, like: Pyramid) -> Sample:
    # The draws depend on the stages, so these do not follow the size of the data.
    layout, dtype = build_layout(params.structure, params.labels, like, is_prior=True), params.initial.dtype
    problem = layout.build_problem(params)
    scaling_key, approx_key, state_key, value_key = jax.random.split(key, 4)
    # Other families keep the caller's kind of key, which some of JAX's samplers need.
    value_key = (
        _to_philox_key(value_key) if isinstance(params.emission, Gaussian | VectorGaussian) else value_key
    )
    state_keys, value_keys = (
        jax.random.split(k, len(layout.nodes)) for k in (_to_philox_key(state_key), value_key)
    )

    scaling_states, approx = None, like.approx
    if params.scaling is not None and approx is not None:
        nodes = layout.get_scaling_nodes(params.scaling.emission)
        shape = nodes.values.shape[: 2 + like.ndim]
        scaling_states = jax.random.categorical(
            scaling_key, safe_log(params.scaling.initial), shape=shape
        ).astype(jnp.int32)
        approx = _draw_values(approx_key, nodes.emission, scaling_states, 0).reshape(approx.shape)

    shapes = [nodes.values.shape[: 3 + len(layout.graph.root_shape)] for nodes in layout.nodes]
    uniforms = [jax.random.uniform(key, shape, dtype) for key, shape in zip(state_keys, shapes, strict=True)]
    states = queries.draw_states(problem, xla.materialize(uniforms), scaling_states)
    values = [
        _draw_values(key, nodes.emission, s, 1)
        for key, nodes, s in zip(value_keys, problem.data, states, strict=True)
    ]
    # NaN in a probability would otherwise select state 0.
    is_finite = jnp.isfinite(params.initial).all() & jnp.isfinite(params.transitions).all()
    details = [jnp.where(is_finite, level, jnp.nan) for level in layout.to_levels(values)]
    return Sample(replace(like, details=details, approx=approx, mask=None), layout.to_levels(states))
