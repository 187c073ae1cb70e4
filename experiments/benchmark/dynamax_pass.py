"""Times dynamax's EM pass. It runs in a separate environment, so it imports nothing from this project."""

import time

import jax
import numpy as np
from dynamax.hidden_markov_model import DiagonalGaussianHMM


def time_em_pass(count: int, length: int, pass_count: int = 10) -> float:
    """Return nanoseconds per sample and pass, for two states, with all passes in one compiled loop."""
    data = jax.numpy.asarray(np.random.default_rng(0).standard_t(3, (count, length, 1)), "float32")
    model = DiagonalGaussianHMM(2, 1)
    params, properties = model.initialize(jax.random.key(0))
    m_step_state = model.initialize_m_step_state(params, properties)

    def run_em_step(params: object, _: None) -> tuple[object, jax.Array]:
        statistics, log_likelihoods = jax.vmap(lambda sequence: model.e_step(params, sequence))(data)
        return model.m_step(params, properties, statistics, m_step_state)[0], log_likelihoods.sum()

    run_passes, times = jax.jit(lambda params: jax.lax.scan(run_em_step, params, length=pass_count)), []
    for _ in range(8):
        start = time.perf_counter()
        jax.block_until_ready(run_passes(params))
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:])) / pass_count / data.size * 1e9
