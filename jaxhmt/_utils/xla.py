"""Every choice that is made for the compiler or the platform. None changes a result beyond rounding.

The constants were measured on two cores of an AMD EPYC with JAX 0.12; docs/speed.md has the method.
"""

from typing import Any

import jax
from jax import Array, lax
from jaxtyping import Bool

# A single-level stage saves padding on every sweep, and costs about 0.1 s to compile. So the number of
# octaves that get such stages grows with the work: the coefficient count times the number of passes.
MIN_UNROLLED_OCTAVES, DEFAULT_UNROLLED_OCTAVES, MAX_UNROLLED_OCTAVES = 2, 3, 5
SMALL_COEFFICIENT_COUNT, LARGE_COEFFICIENT_COUNT = 2**12, 2**16
MAX_COUNTED_PASSES = 16
SHARED_STAGE_OCTAVES = 3  # the next coarser octaves, which share one stage

# Up to this many states, one array for each gives flat vector loops, nearly twice as fast as a state axis.
MAX_SEPARATE_STATES = 3
# Up to this many, sums over the states are written out; beyond it, matrix products are faster.
MAX_UNROLLED_STATES = 6
# An innermost loop over fewer nodes than this does not fill the vector units.
MIN_LOOP_NODES = 1024
# Chains are swept side by side, with no blocks, from this many observations.
MIN_UNBLOCKED_CHAINS = 64
MAX_BLOCK_LENGTH, VECTOR_LANES = 256, 8  # the block count is padded to a multiple of the lanes
SUM_FOLDS, MIN_FOLDED_SIZE = 4, 256  # a sum of at least this size first adds this many slices elementwise

# LLVM's last optimization level takes a fifth of the first `denoise`, and gains nothing.
FAST_COMPILER_OPTIONS = {"xla_backend_optimization_level": 2}


def materialize[Tree](values: Tree) -> Tree:
    """Store `values` in memory. XLA would otherwise recompute them inside each reader, in fused loops that
    are too large to vectorize and slow to compile."""
    return lax.optimization_barrier(values)


def choose_unrolled_octaves(coefficient_count: int, pass_count: int, is_traced: bool) -> int:
    """The argument of `TreeLayout`. Traced data are never small: a `vmap` outside a `jit` is invisible."""
    work = coefficient_count * min(pass_count, MAX_COUNTED_PASSES)
    if work >= LARGE_COEFFICIENT_COUNT * MAX_COUNTED_PASSES:
        return MAX_UNROLLED_OCTAVES
    is_small = coefficient_count <= SMALL_COEFFICIENT_COUNT and not is_traced
    return MIN_UNROLLED_OCTAVES if is_small else DEFAULT_UNROLLED_OCTAVES


def get_max_batch_samples() -> int:
    """The samples that go through a task's program at once: what a CPU's cache holds, or what keeps an
    accelerator busy."""
    return 2**13 if jax.default_backend() == "cpu" else 2**20


def count_vmap_members(values: Any) -> int:
    """The number of members that the enclosing `vmap` calls hold behind a pytree."""
    member_count = 1

    @jax.custom_batching.custom_vmap
    def probe(values: Any) -> Any:
        return values

    @probe.def_vmap
    def _(axis_size: int, is_batched: list[Any], values: Any) -> tuple[Any, Any]:
        nonlocal member_count
        member_count *= axis_size
        return probe(values), is_batched[0]

    probe(lax.stop_gradient(values))
    return member_count


@jax.custom_batching.custom_vmap
def all_across_vmap(flag: Bool[Array, ""]) -> Bool[Array, ""]:
    """Whether `flag` holds for all members of a `vmap`. A batched `cond` would run both its branches."""
    return flag


@all_across_vmap.def_vmap
def _(axis_size: int, is_batched: list[bool], flags: Bool[Array, " members"]) -> tuple[Array, bool]:
    return all_across_vmap(flags.all()), False
