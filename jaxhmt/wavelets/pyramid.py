"""The container for wavelet coefficients, and the rules for its shapes."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Inexact

from jaxhmt._utils import compilation, sharding, validation
from jaxhmt.wavelets.filters import FilterBank

STATIC = {"static": True}
DUAL_TREE = "dual_tree"  # the `wavelet` of the coefficients of `dtcwt`


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Pyramid:
    """Multiscale coefficients: what the transforms return, or you build. They may be complex.

    Attributes:
        details: One array for each level, coarse to fine, of shape `(*batch, bands, *space)`. Each
            decimated level is twice the size of the last along every space axis, and the parent of index
            `i` is `i // 2`. The transforms order bands as the sorted keys of `pywt.wavedecn`.
        approx: The scaling coefficients, of shape `(*batch, *space)` like the coarsest level.
        ndim: The number of space axes: 1, 2 or 3.
        wavelet: The name of the wavelet, or its filters; the inverse transforms need it.
        decimated: False for the undecimated form, whose levels are all of one size.
        mask: For each level, True where a coefficient was observed. What is stored elsewhere is ignored.
        features: The length of one more axis, after space, that holds a vector at each node.
    """

    details: Sequence[Inexact[Array, "*nodes"]]
    approx: Inexact[Array, "*nodes"] | None = None
    _: KW_ONLY
    ndim: int = field(metadata=STATIC)
    wavelet: str | FilterBank | None = field(default=None, metadata=STATIC)
    decimated: bool = field(default=True, metadata=STATIC)
    mask: Sequence[Bool[Array, "*nodes"]] | None = None
    features: int | None = field(default=None, metadata=STATIC)

    def __post_init__(self) -> None:
        # One pytree structure whichever sequence was given. Leaves are checked on use, since JAX also
        # builds pyramids whose leaves are not arrays.
        for name in ("details", "mask"):
            if isinstance(levels := getattr(self, name), list):
                object.__setattr__(self, name, tuple(levels))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The axes of independent observations."""
        return self.get_node_shape(0)[: -self.ndim - 1]

    @property
    def band_count(self) -> int:
        """The number of bands at each level."""
        return self.get_node_shape(0)[-self.ndim - 1]

    @property
    def is_complex(self) -> bool:
        """Whether the details are complex."""
        return any(map(np.iscomplexobj, self.details))

    def get_node_shape(self, level: int) -> tuple[int, ...]:
        """`(*batch, bands, *space)` at one level."""
        return self.details[level].shape[: None if self.features is None else -1]

    def get_space_shape(self, level: int) -> tuple[int, ...]:
        """The space axes of one level."""
        return self.get_node_shape(level)[-self.ndim :]

    def __repr__(self) -> str:
        parts = (f"{item.name}={_format_shapes(getattr(self, item.name))}" for item in fields(self))
        return f"Pyramid({', '.join(parts)})"


def _format_shapes(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_format_shapes, value))})"
    return f"{value.dtype}{list(value.shape)}" if hasattr(value, "dtype") else repr(value)


def get_first_observation(coeffs: Pyramid) -> Pyramid:
    """One observation of `coeffs`, with no batch axes and no mask."""
    return jax.tree.map(lambda leaf: leaf[(0,) * len(coeffs.batch_shape)], replace(coeffs, mask=None))


def place_like_pyramid(*arguments: Any, **_: Any) -> sharding.Placement:
    """For `run_on_any_mesh`: results are sharded as the `Pyramid` in `arguments` is."""
    coeffs = next(item for item in arguments if isinstance(item, Pyramid))
    rank = len(coeffs.batch_shape)
    return sharding.place_like_observations(coeffs.details[-1], rank, range(rank + 1, rank + 1 + coeffs.ndim))


def check_pyramid(coeffs: object, name: str = "coeffs") -> Pyramid:
    """`check_coefficients`, for the models: they see a complex number as two real features."""
    coeffs = check_coefficients(coeffs, name)
    if coeffs.is_complex and coeffs.features is not None:
        raise ValueError(f"{name} is complex and has features; make the two parts features of their own")
    return _split_complex(coeffs) if coeffs.is_complex else coeffs


def restore_complex(result: Pyramid, like: Pyramid) -> Pyramid:
    """`result`, which has no mask, with its two features merged again if `like` is complex."""
    return _merge_complex(result) if like.is_complex else result


@compilation.jit
def _split_complex(coeffs: Pyramid) -> Pyramid:
    parts = jax.tree.map(lambda leaf: jnp.stack([leaf.real, leaf.imag], -1), replace(coeffs, mask=None))
    return replace(parts, mask=coeffs.mask, features=2)


@compilation.jit
def _merge_complex(coeffs: Pyramid) -> Pyramid:
    return replace(jax.tree.map(lambda leaf: lax.complex(leaf[..., 0], leaf[..., 1]), coeffs), features=None)


def check_coefficients(coeffs: object, name: str = "coeffs") -> Pyramid:
    """`coeffs` with consistent shapes, one floating type and a full-size mask; values are not read."""
    if not isinstance(coeffs, Pyramid):
        raise ValueError(
            f"{name} must be one Pyramid, from dwt or swt, not a {type(coeffs).__name__}. To use several"
            " signals, stack them and pass ndim= to the transform; pad short ones and mask the padding"
        )
    if not isinstance(coeffs.details, tuple) or not coeffs.details:
        raise ValueError(f"{name}.details must be a list of one or more levels, coarse to fine")
    if validation.require_count("ndim", coeffs.ndim) > 3:
        raise ValueError(f"ndim must be 1, 2 or 3, not {coeffs.ndim}")
    details = [validation.as_inexact(f"{name}.details", level) for level in coeffs.details]
    dtype = np.result_type(*(level.dtype for level in details))
    convert = validation.as_inexact if dtype.kind == "c" else validation.as_float
    coeffs = replace(
        coeffs,
        details=[validation.as_inexact(name, level, dtype) for level in details],
        approx=None if coeffs.approx is None else convert(f"{name}.approx", coeffs.approx, dtype),
    )
    _check_shapes(coeffs, name)
    return coeffs if coeffs.mask is None else replace(coeffs, mask=_broadcast_mask(coeffs, coeffs.mask, name))


def _check_shapes(coeffs: Pyramid, name: str) -> None:
    vector = () if coeffs.features is None else (validation.require_count("features", coeffs.features),)
    coarsest = coeffs.details[0].shape
    if len(coarsest) < 1 + coeffs.ndim + len(vector) or 0 in coarsest:
        raise ValueError(
            f"{name}.details[0] has shape {coarsest}, but needs a band axis, then {coeffs.ndim} space axes"
            f"{', then the features' if vector else ''}, none of them empty"
        )
    batch, space = coeffs.batch_shape, coeffs.get_space_shape(0)
    for level, values in enumerate(coeffs.details):
        growth = 2**level if coeffs.decimated else 1
        expected = (*batch, coeffs.band_count, *(size * growth for size in space), *vector)
        if values.shape != expected:
            raise ValueError(
                f"{name}.details[{level}] has shape {values.shape}, not {expected}: levels run coarse to fine"
                f" and {'double in size' if coeffs.decimated else 'keep one size'}"
            )
    expected = (*batch, *space, *(2,) * (coeffs.wavelet == DUAL_TREE and coeffs.ndim == 2), *vector)
    if coeffs.approx is not None and coeffs.approx.shape != expected:
        raise ValueError(f"{name}.approx has shape {coeffs.approx.shape}, not {expected}")
    if not coeffs.decimated and any(size % 2 ** len(coeffs.details) for size in space):
        raise ValueError(f"{name} is undecimated, so its size {space} must be divisible by 2**levels")


def _broadcast_mask(coeffs: Pyramid, mask: Sequence[Any], name: str) -> list[Array]:
    if not isinstance(mask, tuple) or len(mask) != len(coeffs.details):
        raise ValueError(f"{name}.mask must be a list of {len(coeffs.details)} arrays, one for each level")
    full = []
    for level, is_observed in enumerate(map(jnp.asarray, mask)):
        if is_observed.dtype != bool:
            raise ValueError(f"{name}.mask must be boolean, True where observed, not {is_observed.dtype}")
        nodes = coeffs.get_node_shape(level)
        validation.require_broadcast(f"{name}.mask[{level}]", is_observed.shape, nodes, "that level's nodes")
        full.append(jnp.broadcast_to(is_observed, nodes))
    return full
