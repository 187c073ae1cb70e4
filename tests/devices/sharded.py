"""Checks that set the device count, and so need a new process: `eight`, or `process PORT RANK`."""

import re
import sys
from functools import partial
from math import prod

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import jaxhmt as hmt
from tests import cases, reference
from tests.cases import assert_close

FIT = partial(hmt.fit, max_steps=6, tol=0)


def shard_array(values, kind, *spec):
    mesh = jax.make_mesh((jax.device_count(),), ("data",), (kind,))
    return jax.make_array_from_callback(
        values.shape, NamedSharding(mesh, PartitionSpec(*spec)), values.__getitem__
    )


def compile_and_check_collectives(function, *inputs):
    compiled = jax.jit(function).lower(*inputs).compile()
    collectives = re.findall(
        r"= (.*?) (all-\w+|all-to-all|collective-\w+|reduce-scatter)[\w-]*\(", compiled.as_text()
    )
    assert {name for _, name in collectives} == {"all-reduce"}, collectives
    sizes = [
        prod(map(int, re.findall(r"\d+", shape)))
        for line, _ in collectives
        for shape in re.findall(r"\[(.*?)\]", line)
    ]
    assert max(sizes) <= 12 * 3, collectives  # three 2 x 2 transition matrices in three bands
    return compiled


def check_eight_devices():
    # A batch with weights, on Auto axes and under jit, which hides how it is sharded.
    x, weights = cases.randn(16, 64) ** 3, np.arange(16.0) % 3
    unsharded, coeffs = (hmt.dwt(v, "haar", 2, ndim=1) for v in (x, shard_array(x, AxisType.Auto, "data")))
    inputs = cases.make_tree_params(2), coeffs, shard_array(weights, AxisType.Auto, "data")
    result = compile_and_check_collectives(lambda c, w: FIT(inputs[0], c, weights=w), *inputs[1:])(
        *inputs[1:]
    )
    assert_close(result, FIT(cases.make_tree_params(2), unsharded, weights=weights), 1e-9)

    # The trees of one image, sharded along its second axis, on Explicit axes.
    x = cases.randn(16, 64) ** 3
    unsharded, coeffs = (hmt.dwt(v, "db2", 2) for v in (x, shard_array(x, AxisType.Explicit, None, "data")))
    assert_close(coeffs, unsharded)
    start = compile_and_check_collectives(partial(hmt.init, scaling="parent"), coeffs)(coeffs)
    assert_close(start, hmt.init(unsharded, scaling="parent"))
    result = compile_and_check_collectives(partial(FIT, jax.device_get(start)), coeffs)(coeffs)
    assert_close(result, FIT(jax.device_get(start), unsharded), 1e-9)

    # A model for each member of a sharded batch, and posteriors that keep the batch's sharding.
    x = cases.randn(8, 32) ** 3
    coeffs = hmt.dwt(shard_array(x, AxisType.Explicit, "data"), "haar", 2, ndim=1)
    solution = reference.solve_by_recursion(
        reference.Model(cases.make_tree_params(2), jax.device_get(coeffs)).forest
    )
    posterior = hmt.posterior(cases.make_tree_params(2), coeffs)
    assert_close(reference.flatten_levels(jax.device_get(posterior.states), 1, 1), solution.states)
    assert posterior.states[-1].addressable_shards[0].data.shape == (1, 1, 16, 2)
    member_results = compile_and_check_collectives(jax.vmap(partial(FIT, cases.make_tree_params(2))), coeffs)(
        coeffs
    )
    assert_close(np.asarray(member_results.history)[:, 0], solution.log_likelihood)


def check_two_processes():
    """Plain calls on one signal, of which this process holds half."""
    x = cases.randn(512) ** 3
    coeffs = hmt.dwt(shard_array(x, AxisType.Explicit, "data"), "db2", 2)
    assert not coeffs.details[0].is_fully_addressable
    params, unsharded = cases.make_tree_params(2), hmt.dwt(x, "db2", 2)
    result = FIT(params, coeffs, accelerate=False)
    for entry in np.asarray(result.history):
        reference_model = reference.Model(params, unsharded)
        solution = reference.solve_by_recursion(reference_model.forest)
        assert_close(entry, solution.log_likelihood.sum())
        params = hmt.tree_params(*reference_model.compute_em_update(solution))
    assert_close(result.params, params)

    x[-100] = np.nan  # in the other process's half, yet both must raise, or one would block in a collective
    with pytest.raises(ValueError, match="must be finite"):
        FIT(params, hmt.dwt(shard_array(x, AxisType.Explicit, "data"), "db2", 2))


if __name__ == "__main__":
    check, *address = sys.argv[1:]
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2 if address else 8)
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_disable_most_optimizations", True)
    if address:
        coordinator = f"127.0.0.1:{address[0]}"
        jax.distributed.initialize(
            coordinator,
            2,
            int(address[1]),
            cluster_detection_method="deactivate",
            coordinator_bind_address=coordinator,
        )
    {"eight": check_eight_devices, "process": check_two_processes}[check]()
