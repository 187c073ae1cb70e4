"""Tying: which row of parameters each node uses (equations 26 to 33)."""

from collections.abc import Sequence
from math import prod

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int

from jaxhmt._utils import validation
from jaxhmt.models.params import Structure
from jaxhmt.wavelets.pyramid import Pyramid


def check_tying(
    tying: object, coeffs: Pyramid, classes: int | None
) -> tuple[str, tuple[Array, ...] | None, int | None]:
    """The options of `init` as `Structure.tying`, `Params.labels` and `Structure.classes`."""
    if not isinstance(tying, str):
        return "labels", *_check_labels(tying, coeffs, classes)
    validation.require_choice("tying", tying, ("scale", "trees", "none"))
    if classes is not None:
        raise ValueError(f"classes counts tying labels, so it has no use with tying={tying!r}")
    tree_count = coeffs.band_count * (prod(coeffs.get_space_shape(0)) if tying == "none" else 1)
    tree_size = sum(2 ** (coeffs.ndim * level) for level in range(len(coeffs.details)))
    return tying, None, None if tying == "scale" else tree_count * tree_size


def get_node_rows(
    structure: Structure, labels: Sequence[Array] | None, roots: tuple[int, ...]
) -> list[Int[Array, " bands *space"]]:
    """Each node's row, level by level. Built-in tyings count through levels, then bands, then space."""
    if labels is not None:
        return list(labels)
    assert structure.bands is not None
    distinct, repeats = (
        (roots, (1,) * len(roots)) if structure.tying == "none" else ((1,) * len(roots), roots)
    )
    rows, start = [], 0
    for level in range(structure.levels):
        shape = (structure.bands, *(size << level for size in distinct))
        rows.append(
            jnp.tile(jnp.arange(start, start + prod(shape), dtype=jnp.int32).reshape(shape), (1, *repeats))
        )
        start += prod(shape)
    return rows


def _check_labels(tying: object, coeffs: Pyramid, classes: int | None) -> tuple[tuple[Array, ...], int]:
    """A user's labels at full size, and the number of classes."""
    if not isinstance(tying, Sequence) or len(tying) != len(coeffs.details):
        raise ValueError(
            f"tying must be 'scale', 'trees', 'none', or a list of {len(coeffs.details)} integer arrays, one"
            " for each level"
        )
    labels = [validation.as_real("tying", level) for level in tying]
    if not all(jnp.issubdtype(level.dtype, jnp.integer) for level in labels):
        raise ValueError("tying labels must be integers")
    shapes = [(coeffs.band_count, *coeffs.get_space_shape(level)) for level in range(len(labels))]
    for level, (level_labels, shape) in enumerate(zip(labels, shapes, strict=True)):
        validation.require_broadcast(f"tying[{level}]", level_labels.shape, shape, "bands, then space")
    if classes is None:
        if validation.is_traced(labels):
            raise ValueError("traced tying labels need their count, as classes=")
        classes = max(int(np.max(np.asarray(level))) for level in labels) + 1
    if any(validation.violates(lambda _, v: (v < 0) | (v >= classes), level) for level in labels):
        raise ValueError(f"tying labels must be from 0 to {max(classes - 1, 0)}")
    classes = validation.require_count("classes", classes)
    if classes > (node_count := sum(map(prod, shapes))):
        raise ValueError(
            f"tying has {classes} classes for {node_count} nodes; number the classes from 0 without gaps"
        )
    labels = [jnp.asarray(level, jnp.int32) for level in labels]
    return tuple(map(jnp.broadcast_to, labels, shapes)), classes
