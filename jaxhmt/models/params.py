"""Model parameters, and the rules for their shapes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import ArrayLike, Float, Int

from jaxhmt._utils import validation
from jaxhmt.models.emissions.family import Emission, get_family, get_fields
from jaxhmt.models.emissions.gaussian import Gaussian
from jaxhmt.models.summary import format_params
from jaxhmt.wavelets.pyramid import STATIC, Pyramid, check_pyramid

MODELS = ("tree", "independent", "chain")
SCALINGS = (None, "mixture", "parent")


class Structure(NamedTuple):
    """The static part of a model. A size that is None fits any data.

    Attributes:
        levels: The depth.
        model: `"tree"`, `"independent"` or `"chain"`.
        tying: `"scale"`, `"trees"`, `"none"` or `"labels"`.
        ndim: The number of space axes.
        bands: The number of bands.
        space: The size of the coarsest level, where the tying depends on it.
        classes: The number of rows of parameters, for every tying but `"scale"`.
        features: The length of the vector at each node; None for scalars.
        scaling: How the scaling coefficients are modelled: None, `"mixture"` or `"parent"`.
    """

    levels: int
    model: str = "tree"
    tying: str = "scale"
    ndim: int | None = None
    bands: int | None = None
    space: tuple[int, ...] | None = None
    classes: int | None = None
    features: int | None = None
    scaling: str | None = None

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The leading axes of the emission's leaves."""
        if self.classes is not None:
            return (self.classes,)
        return (self.levels,) if self.bands is None else (self.levels, self.bands)

    @property
    def has_stacked_levels(self) -> bool:
        """Whether `initial` and `transitions` together have one row for each level."""
        return self.tying == "scale" and self.model != "chain"

    @property
    def probability_rows(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The leading axes of `initial` and of `transitions`."""
        rows = self.row_shape
        return (rows[1:], (rows[0] - 1, *rows[1:])) if self.has_stacked_levels else (rows, rows)

    @property
    def free_parents(self) -> slice:
        """The rows of a transition matrix that are parameters: an independent model's are all equal."""
        return slice(1 if self.model == "independent" else None)


class Scaling(NamedTuple):
    """A mixture for the scaling coefficients, tied over their positions."""

    initial: Float[Array, "... states"]
    emission: Emission


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Params:
    """A wavelet-domain hidden Markov model, from `init` or `tree_params`; change one with `replace`.

    Nodes that are tied share one *row* of parameters. With scale tying the rows are `(levels, bands)`, or
    `(levels,)` from `tree_params`; with any other they are `(classes,)`.

    Attributes:
        initial: The state distribution of nodes with no parent, `(*rows, M)`. A scale-tied tree has those
            at the coarsest level only, so its level axis is absent. With `scaling="parent"` it is
            `[..., scaling state, root state]`.
        transitions: `[*rows, parent, child]`, at the child's row; rows sum to one. A scale-tied tree has
            none for the coarsest level, so `transitions[l]` leads from level `l` to `l + 1`.
        emission: Each state's density, with leaves of shape `(*rows, M, ...)`.
        structure: Everything static.
        scaling: The model of the scaling coefficients, if there is one.
        labels: For each level, every node's row, where the user gave the tying.
    """

    initial: Float[Array, "... states"]
    transitions: Float[Array, "... states states"]
    emission: Emission
    structure: Structure = field(metadata=STATIC)
    scaling: Scaling | None = None
    labels: tuple[Int[Array, " bands *space"], ...] | None = None

    @property
    def state_count(self) -> int:
        """The number of hidden states, M."""
        return self.initial.shape[-1]

    @property
    def probabilities(self) -> tuple[Array, Array]:
        """`initial` and `transitions`."""
        return self.initial, self.transitions

    def __repr__(self) -> str:
        return format_params(self)


def tree_params(
    initial: ArrayLike, transitions: ArrayLike, variances: ArrayLike, means: ArrayLike | None = None
) -> Params:
    """A scale-tied Gaussian tree, which fits coefficients of its depth with any `ndim` and band count.

    Args:
        initial: The roots' state probabilities, `(M,)`.
        transitions: `(L - 1, M, M)`; `transitions[l, parent, child]` leads from level `l` to `l + 1`.
        variances: `(L, M)`, coarse to fine.
        means: `(L, M)`. If absent, the means are zero and stay so.
    """
    variances = validation.as_float("variances", variances)
    if variances.ndim != 2 or variances.size == 0:
        raise ValueError(f"variances must have shape (levels, states), not {variances.shape}")
    levels, states = variances.shape
    transitions = validation.as_float("transitions", transitions, variances.dtype)
    params = Params(
        validation.as_float("initial", initial, variances.dtype),
        transitions.reshape(0, states, states) if transitions.size == 0 else transitions,
        Gaussian(variances, None if means is None else validation.as_float("means", means, variances.dtype)),
        Structure(levels),
    )
    return check_params(params)


def map_floats(function: Callable[..., Any], params: Params, *others: Params) -> Params:
    """`jax.tree.map` over every leaf but the tying labels."""
    floats = jax.tree.map(function, *(replace(model, labels=None) for model in (params, *others)))
    return replace(floats, labels=params.labels)


def check_params(params: object, dtype: DTypeLike | None = None, name: str = "params") -> Params:
    """`params` in `dtype`, with consistent shapes and no impossible concrete value (NaN propagates)."""
    if not isinstance(params, Params):
        raise ValueError(f"{name} must be Params, from init or tree_params, not a {type(params).__name__}")
    dtype = dtype or validation.as_float(name, params.initial).dtype
    params = map_floats(lambda leaf: validation.as_float(name, leaf, dtype), params)
    _check_shapes(params, name)
    _require_distributions(f"{name}.initial", params.initial)
    _require_distributions(f"{name}.transitions", params.transitions)
    variances = get_fields(params.emission).get("variances")
    if variances is not None and validation.violates(lambda _, v: v < 0, variances):
        raise ValueError(f"{name}.emission.variances cannot be negative: {np.asarray(variances).min()}")
    return params


def check_compatible(params: object, coeffs: object, name: str = "coeffs") -> tuple[Params, Pyramid]:
    """Both, checked, if the model describes such coefficients. The coefficients decide the floating type."""
    coeffs = check_pyramid(coeffs, name)
    params = check_params(params, coeffs.details[0].dtype)
    structure = params.structure
    sizes = {
        "levels": len(coeffs.details),
        "ndim": coeffs.ndim,
        "bands": coeffs.band_count,
        "space": coeffs.get_space_shape(0),
    }
    for size_name, size in sizes.items():
        if getattr(structure, size_name) not in (None, size):
            label = "a coarsest size of " if size_name == "space" else f"{size_name}="
            raise ValueError(
                f"the model has {label}{getattr(structure, size_name)}, but {name} has {label}{size}"
            )
    if structure.features != coeffs.features:
        raise ValueError(
            f"the model has features={structure.features}, but {name} has features={coeffs.features};"
            " a complex coefficient counts as 2"
        )
    require_supported_structure(structure, coeffs, name)
    return params, coeffs


def require_supported_structure(structure: Structure, coeffs: Pyramid, name: str = "coeffs") -> None:
    """Refuse a kind of model that has no meaning on `coeffs`."""
    if not coeffs.decimated and (structure.model == "chain" or structure.tying != "scale"):
        raise ValueError(
            f"{name} is undecimated, which needs tying='scale' and a tree or independent model; use dwt"
        )
    if structure.scaling and coeffs.approx is None:
        raise ValueError(f"the model describes the scaling coefficients too, but {name}.approx is None")


def _check_shapes(params: Params, name: str) -> None:
    structure, rows = params.structure, params.structure.row_shape
    states = params.initial.shape[-1:]
    initial_rows, transition_rows = structure.probability_rows
    expected = {
        "initial": (params.initial, (*initial_rows, *states * (2 if structure.scaling == "parent" else 1))),
        "transitions": (params.transitions, (*transition_rows, *states, *states)),
    }
    for part, (values, shape) in expected.items():
        if values.shape != shape:
            raise ValueError(
                f"{name}.{part} has shape {values.shape}, not {shape}. For several models, use jax.vmap"
            )
    get_family(params.emission)
    for part, values in get_fields(params.emission).items():
        for leaf in jax.tree.leaves(values):
            if leaf.shape[: len(rows) + 1] != (*rows, *states):
                raise ValueError(
                    f"{name}.emission.{part} has shape {leaf.shape}, but must start with {(*rows, *states)}"
                )


def _require_distributions(name: str, table: Array) -> None:
    if validation.violates(lambda _, p: (p < 0).any(-1) | (abs(p.sum(-1) - 1) > 2e-3), table):
        raise ValueError(f"{name} must hold probabilities that sum to one along the last axis")
