"""Sharded arrays: their shard counts, and running on either kind of mesh axis."""

from collections.abc import Callable
from functools import wraps
from math import prod
from typing import Any, cast

import jax
from jax import Array
from jax.core import Tracer
from jax.sharding import AxisType, NamedSharding, PartitionSpec

type Placement = Callable[[Any], PartitionSpec]


def count_devices(values: Array) -> int:
    """The devices that `values` may be divided among."""
    return (
        max(jax.typeof(values).sharding.mesh.size, 1) if isinstance(values, Tracer) else len(values.devices())
    )


def count_shards(values: Array) -> tuple[int, ...] | None:
    """Into how many parts each axis is divided; None where tracing hides that, as it does on Auto axes."""
    if count_devices(values) == 1:
        return (1,) * values.ndim
    sharding = jax.typeof(values).sharding if isinstance(values, Tracer) else values.sharding
    if isinstance(values, Tracer) and AxisType.Auto in sharding.mesh.axis_types:  # pyright: ignore[reportAttributeAccessIssue]
        return None
    return tuple(
        size // shard_size
        for size, shard_size in zip(values.shape, sharding.shard_shape(values.shape), strict=True)
    )


def place_like_observations(like: Array, batch_rank: int, space: range) -> Placement:
    """Places a result as `like` is, whose first `batch_rank` axes are the batch, and `space` its space axes.

    The result has the batch axes, then either nothing, or space, or bands and space and any more.
    """
    sharding = jax.typeof(like).sharding
    spec = (*sharding.spec, *(None,) * like.ndim)

    def place(leaf: Any) -> PartitionSpec:
        bands = (None,) * (leaf.ndim > batch_rank + len(space))
        axes = zip(leaf.shape, (*spec[:batch_rank], *bands, *(spec[axis] for axis in space)), strict=False)
        return PartitionSpec(
            *(names if size % _get_mesh_size(sharding.mesh, names) == 0 else None for size, names in axes)
        )

    return place


def _get_mesh_size(mesh: Any, names: str | tuple[str, ...] | None) -> int:
    return prod(mesh.shape[name] for name in jax.tree.leaves(names))


def run_on_any_mesh[Core: Callable[..., Any]](
    placement: Callable[..., Placement] | None = None,
) -> Callable[[Core], Core]:
    """Lets the compiler partition a core on Explicit mesh axes too, where many operations would raise.

    `placement`, given the core's arguments, says where each array of its result goes: by default, to
    every device.
    """

    def decorate(core: Core) -> Core:
        @wraps(core)
        def run(*args: Any, **kwargs: Any) -> Any:
            meshes = [
                jax.typeof(v).sharding.mesh for v in jax.tree.leaves((args, kwargs)) if isinstance(v, Tracer)
            ]
            mesh = next((mesh for mesh in meshes if AxisType.Explicit in mesh.axis_types), None)
            if mesh is None:
                return core(*args, **kwargs)
            leaves, structure = jax.tree.flatten((args, kwargs))
            arrays = [leaf if isinstance(leaf, Tracer) else None for leaf in leaves]

            def run_on_arrays(arrays: list[Any]) -> Any:
                args, kwargs = structure.unflatten(
                    [old if new is None else new for old, new in zip(leaves, arrays, strict=True)]
                )
                return core(*args, **kwargs)

            place = placement(*args, **kwargs) if placement else lambda _: PartitionSpec()
            with jax.sharding.use_abstract_mesh(mesh):
                shapes = jax.eval_shape(
                    jax.sharding.auto_axes(run_on_arrays, out_sharding=PartitionSpec()), arrays
                )
                shardings = jax.tree.map(lambda leaf: NamedSharding(mesh, place(leaf)), shapes)
                return jax.sharding.auto_axes(run_on_arrays, out_sharding=shardings)(arrays)

        return cast(Core, run)

    return decorate
