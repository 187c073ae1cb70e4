"""Against the recorded output of two other implementations."""

import json

import numpy as np
import pytest

import jaxhmt as hmt
from tests import cases
from tests.cases import assert_close

ORACLE = cases.SHARED / "oracle"

pytestmark = [cases.x64, pytest.mark.skipif(not ORACLE.is_dir(), reason="no ../shared/oracle")]


@pytest.mark.parametrize(
    "name", ["binary_2state_zero_mean", "quad_2state_zero_mean", "quad_2state_means", "quad_3state_means"]
)
def test_equals_the_oracle(name):
    oracle = json.loads((ORACLE / f"{name}.json").read_text())
    old, new = ({k: np.array(v) for k, v in oracle[key].items()} for key in ("params", "after_one_step"))
    params = hmt.tree_params(**old | ({"means": None} if "zero_mean" in name else {}))
    coeffs = hmt.Pyramid([np.array([level]) for level in oracle["details"]], ndim=oracle["ndim"])

    posterior = hmt.posterior(params, coeffs)
    assert_close(posterior.states, [np.array([level]) for level in oracle["posterior"]])
    assert_close(posterior.log_likelihood, oracle["log_likelihood"])

    if "OLD mean" in oracle["quirks"]:
        new["variances"] -= (new["means"] - old["means"]) ** 2
    updated_levels = slice(1 if "levels >= 1 only" in oracle["quirks"] else 0, None)
    new_params, _ = hmt.em_step(params, coeffs)
    assert_close((new_params.initial, new_params.transitions), (new["initial"], new["transitions"]))
    for field, values in new_params.emission._asdict().items():
        if values is not None:
            assert_close(values[updated_levels], new[field][updated_levels])
