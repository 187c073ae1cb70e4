"""`jax.jit` with a bound on the compiled programs that stay in memory.

JAX keeps every program. On a CPU each kernel holds a few memory mappings, and Linux aborts a process at
65,530 of them, which about 90 image shapes would reach. So each combination of shapes and static arguments
gets a `jax.jit` of its own, and the least recently used ones are released. The caller's programs are not
touched.
"""

import gc
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import partial, wraps
from typing import Any, NamedTuple

import jax
from jax.extend.core import Jaxpr, subjaxprs

# The total size of the programs that are kept, in jaxpr equations. On a CPU an equation costs about a quarter
# of a memory mapping. A fit has about 1000 equations, and an image denoiser 3000.
MAX_EQUATION_COUNT = 75_000


class _Program(NamedTuple):
    jitted: Any
    equation_count: int


_programs: OrderedDict[Hashable, _Program] = OrderedDict()  # least recently used first
_lock = threading.RLock()
_evicted_equation_count = 0  # since `jax.numpy` last had its caches cleared


def jit[Result](function: Callable[..., Result], **jit_options: Any) -> Callable[..., Result]:
    """`jax.jit`, where positional arguments are traced and keyword arguments are static."""

    @wraps(function)
    def call(*arguments: Any, **static: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        key = call, structure, *static.items(), *(getattr(leaf, "shape", ()) for leaf in leaves)
        with _lock:
            if (program := _programs.get(key)) is not None:
                _programs.move_to_end(key)
        if program is None:
            jitted = jax.jit(wraps(function)(partial(function, **static)), **jit_options)
            program = _Program(jitted, _count_equations(jitted.trace(*arguments).jaxpr.jaxpr))
            _insert_program(key, program)
        return program.jitted(*arguments)

    return call


def _insert_program(key: Hashable, program: _Program) -> None:
    global _evicted_equation_count
    with _lock:
        total = program.equation_count + sum(other.equation_count for other in _programs.values())
        while _programs and total > MAX_EQUATION_COUNT:
            evicted = _programs.popitem(last=False)[1]
            evicted.jitted.clear_cache()
            total -= evicted.equation_count
            _evicted_equation_count += evicted.equation_count
        _programs[key] = program
        if _evicted_equation_count > MAX_EQUATION_COUNT:
            _evicted_equation_count = 0
            _clear_jax_numpy_caches(type(program.jitted))


def _clear_jax_numpy_caches(jitted_type: type) -> None:
    """JAX's own jitted functions keep a trace for every shape, 2.5 MB for each image denoiser.

    `jax.clear_caches` would release those, but the caller's programs too.
    """
    for item in gc.get_objects():
        if type(item) is jitted_type and str(getattr(item, "__module__", "")).startswith("jax."):
            item.clear_cache()


def _count_equations(jaxpr: Jaxpr) -> int:
    return len(jaxpr.eqns) + sum(map(_count_equations, subjaxprs(jaxpr)))
