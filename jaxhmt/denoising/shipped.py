"""The priors that the package ships. `experiments/priors` trains them."""

import json
from functools import cache
from importlib import resources

import numpy as np

from jaxhmt._utils import validation
from jaxhmt.denoising.prior import Prior, Stages

NAMES = {1: "signals", 2: "photographs", 3: "volumes"}  # by the number of space axes


def load_prior(name: str) -> Prior:
    """A shipped prior: `"signals"`, `"photographs"` or `"volumes"`.

    With it and `sigma`, `denoise` fits nothing, and its derivatives in `x`, `sigma` and the prior are exact.

    Example:
        >>> prior = hmt.load_prior("signals")
        >>> noisy = np.repeat([0.0, 9.0], 128) + np.random.default_rng(0).normal(size=256)
        >>> hmt.denoise(noisy, 1.0, prior=prior)[np.array([64, 192])].round().tolist()
        [0.0, 9.0]
    """
    validation.require_choice("name", name, tuple(NAMES.values()))
    return _read_prior(name)


@cache
def _read_prior(name: str) -> Prior:
    """It is a saved model, but `load` lies above this layer, and package data needs none of its checks."""
    with (
        (resources.files(__package__) / "priors" / f"{name}.npz").open("rb") as file,
        np.load(file) as arrays,
    ):
        stages = Stages(*(arrays[f"model.stages.{field}"] for field in Stages._fields))
        fields = json.loads(arrays["metadata"].tobytes())["model"]["fields"]
    for array in stages:
        array.setflags(write=False)  # pyright: ignore[reportAttributeAccessIssue]  # every caller shares them
    return Prior(**fields | {"stages": stages})
