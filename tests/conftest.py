"""Options of the test process: shape checks, the optimization level and the compilation cache."""

import gc
import shutil
from pathlib import Path

import jax
import pytest

from tests import shape_checks

# The workers share this cache, and a rerun reuses it. `pytest --cache-clear` deletes it.
CACHE_DIRECTORY = Path(__file__).parents[1] / ".pytest_cache" / "d" / "jax"
MAX_CACHE_BYTES = 2**30

shape_checks.install_import_hook()
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_compilation_cache_dir", str(CACHE_DIRECTORY))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.config.update("jax_disable_most_optimizations", True)
jax.config.update("jax_traceback_in_locations_limit", 0)  # saves about 7% of each compilation
# JAX's caches hold millions of objects, which the garbage collector would otherwise traverse repeatedly.
gc.set_threshold(200_000, 50, 100)


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="check every model, tying and dimension")


def pytest_configure(config):
    config.addinivalue_line("markers", "exhaustive: runs only with --exhaustive")
    config.addinivalue_line("markers", "slow: runs in `make test-slow`")
    config.addinivalue_line("markers", "optimized: compiles with XLA's optimizations, as a user's call does")
    # JAX does not write entries atomically. It fails to decompress a partial one, warns and recompiles.
    config.addinivalue_line("filterwarnings", "ignore:Error (reading|writing) persistent compilation cache")
    is_worker = hasattr(config, "workerinput")
    if not is_worker and sum(path.stat().st_size for path in CACHE_DIRECTORY.glob("*")) > MAX_CACHE_BYTES:
        shutil.rmtree(CACHE_DIRECTORY, ignore_errors=True)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--exhaustive"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("exhaustive")])
        items[:] = [item for item in items if not item.get_closest_marker("exhaustive")]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Set the optimization level. It is not in `jit`'s cache key, so each change clears JAX's caches."""
    is_unoptimized = item.get_closest_marker("optimized") is None
    if jax.config.read("jax_disable_most_optimizations") != is_unoptimized:
        jax.config.update("jax_disable_most_optimizations", is_unoptimized)
        jax.clear_caches()


def pytest_sessionfinish():
    """Exempt JAX's caches from the full collections at exit, which take seconds."""
    gc.collect(1)
    gc.freeze()


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield
