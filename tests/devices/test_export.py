"""The programs exported for a GPU or TPU. To cover another function, add a line to `CALLS`."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxhmt as hmt


def bind_model(function, **options):
    def call(x):
        coeffs = hmt.dwt(x, "db2", 2)
        return function(hmt.init(coeffs, **options), coeffs)

    return call


# Each takes one float32 signal.
CALLS = {
    "transforms": lambda x: hmt.iswt(hmt.swt(hmt.idwt(hmt.dwt(x, "db2", 2)), "db2", 2)),
    "fit": bind_model(hmt.fit),
    "fit_gradient": bind_model(lambda *inputs: hmt.fit_gradient(*inputs, optax.adam(0.1))),
    "chain": bind_model(hmt.em_step, model="chain"),
    "denoise": hmt.signal_posterior,
    "denoise an image": lambda x: hmt.denoise(jnp.outer(x, x)),
    "posterior": bind_model(hmt.posterior),
    "viterbi": bind_model(hmt.viterbi),
    "sample": bind_model(lambda *inputs: hmt.sample(jax.random.key(0), *inputs)),
}


def find_violations(call):
    """Host callbacks and float64 arrays in the programs for both kinds of accelerator."""
    traced = jax.jit(call).trace(jax.ShapeDtypeStruct((64,), np.float32))
    if traced.jaxpr.effects:  # `export` cannot serialize it
        return {"callback"}
    text = jax.export.export(jax.jit(call), platforms=("cuda", "tpu"))(*traced.in_avals[0]).mlir_module()
    return set(re.findall(r"(?<=x)f64|callback", re.sub(r"loc\(.*", "", text)))


# With x64 off no float64 could appear. With it on, Python's numbers are float64 scalars until they are cast.
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", CALLS)
def test_no_host_callback_and_no_float64(name):
    assert not find_violations(CALLS[name])


@pytest.mark.usefixtures("x64")
def test_float64_and_callbacks_are_detected():
    assert find_violations(lambda x: x * np.ones(64)) == {"f64"}
    assert find_violations(lambda x: jax.debug.callback(print, x)) == {"callback"}
