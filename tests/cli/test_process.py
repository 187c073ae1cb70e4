"""The command as a process: signals, the compilation cache and start-up."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from jaxhmt.cli import cache

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and file modes")

ROOT = Path(__file__).parents[2]
TIMEOUT_SECONDS = 120

# Runs the command without JAX. `setup` arranges for `block` to be called at the point under test.
BLOCKING_SCRIPT = """
import ctypes, os, pathlib, signal, sys, types
import jaxhmt as hmt
from jaxhmt.cli import cache, main

def block(*_):
    print("blocked", file=sys.stderr, flush=True)
    sys.stdin.read()

def block_in_native_code(x, **_):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # so that it does not interrupt the call
    print("blocked", file=sys.stderr, flush=True)
    ctypes.CDLL(None).pause()

class BlockingFinalizer:
    __del__ = block

def block_in_finalizer(x, **_):
    BlockingFinalizer()
    return x / 2

def signal_after_creation(path, mode="r", *arguments, open_path=pathlib.Path.open, **options):
    file = open_path(path, mode, *arguments, **options)
    if "x" in mode:
        signal.raise_signal(signal.SIGTERM)
    return file

cache.configure_cache = lambda: None
from jaxhmt.cli import segments
segments.run_denoising = lambda x, **_: types.SimpleNamespace(mean=x / 2, std=x, noise=hmt.NoiseModel(1.0))
for name in ("SIGINT", "SIGTERM", "SIGHUP"):
    signal.signal(getattr(signal, name), signal.SIG_DFL)
{setup}
sys.exit(main.console())
"""

CACHING_SCRIPT = """
import os, jax, numpy as np
from jaxhmt.cli import cache

os.umask(0o002)
cache.MAX_BYTES = {max_bytes}
cache.configure_cache()
jax.monitoring.register_event_listener(lambda event, **_: event.endswith("cache_hits") and print("hit"))
for size in {sizes}:
    assert jax.jit(lambda x: x + 1)(np.ones(size)).tolist() == [2] * size
"""


@pytest.fixture
def start_denoise(tmp_path):
    """Starts denoising take.npy in place, and returns the process."""
    np.save(path := tmp_path / "take.npy", np.ones(64))
    processes = []

    def start_denoise(setup):
        script = BLOCKING_SCRIPT.format(setup=setup)
        command = [sys.executable, "-c", script, "denoise", path, path, "--force", "--json"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        processes.append(subprocess.Popen(command, cwd=ROOT, text=True, **pipes))
        return processes[-1]

    yield start_denoise
    for process in processes:
        with process:
            process.kill()


def assert_terminated(process, signal_number, directory):
    assert process.wait(TIMEOUT_SECONDS) == 128 + signal_number
    assert json.load(process.stdout)["results"] == []
    assert process.stderr.read() == ""
    assert os.listdir(directory) == ["take.npy"]
    np.testing.assert_array_equal(np.load(directory / "take.npy"), np.ones(64))


@pytest.mark.parametrize(
    ("signal_name", "setup"),
    [
        ("SIGINT", "os.fsync = block"),
        ("SIGHUP", "os.fsync = block"),
        ("SIGINT", "segments.run_denoising = block_in_finalizer"),
        ("SIGTERM", "segments.run_denoising = block_in_native_code"),
    ],
)
def test_a_signal_leaves_only_the_old_file(start_denoise, tmp_path, signal_name, setup):
    process = start_denoise(setup)
    assert process.stderr.readline() == "blocked\n"
    process.send_signal(signal.Signals[signal_name])
    assert_terminated(process, signal.Signals[signal_name], tmp_path)


def test_a_signal_during_creation_of_the_temporary_file_removes_it(start_denoise, tmp_path):
    assert_terminated(start_denoise("pathlib.Path.open = signal_after_creation"), signal.SIGTERM, tmp_path)


def test_an_ignored_signal_stays_ignored(start_denoise, tmp_path):
    process = start_denoise("signal.signal(signal.SIGHUP, signal.SIG_IGN); os.fsync = block")
    assert process.stderr.readline() == "blocked\n"
    process.send_signal(signal.SIGHUP)
    process.stdin.close()
    assert process.wait(TIMEOUT_SECONDS) == 0
    np.testing.assert_array_equal(np.load(tmp_path / "take.npy"), np.full(64, 0.5))


def count_cache_hits(directory, sizes=(3,), max_bytes=10**6):
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    process = subprocess.run(
        [sys.executable, "-c", CACHING_SCRIPT.format(sizes=sizes, max_bytes=max_bytes)],
        env=environment | {"JAX_COMPILATION_CACHE_DIR": str(directory), "JAX_PLATFORMS": "cpu"},
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout.count("hit")


def test_the_cache_is_private_bounded_and_replaces_damaged_entries(tmp_path):
    directory = tmp_path / "cache"
    assert count_cache_hits(directory) == 0
    assert directory.stat().st_mode & 0o777 == 0o700
    (entry,) = directory.glob("*-cache")
    content = entry.read_bytes()
    entry.write_bytes(content[:100])
    assert count_cache_hits(directory) == 0
    max_bytes = 5 * len(content) // 2
    assert count_cache_hits(directory, range(3, 8), max_bytes) == 1
    assert 0 < sum(path.stat().st_size for path in directory.glob("*-cache")) <= max_bytes


def test_a_cache_directory_that_cannot_be_created_is_not_an_error(tmp_path):
    (tmp_path / "file").touch()
    assert count_cache_hits(tmp_path / "file" / "cache") == 0


@pytest.mark.parametrize(
    ("directory_mode", "entry_mode", "is_kept"),
    [(0o775, 0o644, False), (0o755, 0o664, False), (0o755, 0o644, True)],
)
def test_entries_that_others_could_write_are_removed(tmp_path, directory_mode, entry_mode, is_kept):
    (entry := tmp_path / "jit_f-0-cache").touch()
    entry.chmod(entry_mode)
    tmp_path.chmod(directory_mode)
    cache.make_directory_private(tmp_path)
    assert (tmp_path.stat().st_mode & 0o777, entry.exists()) == (0o700, is_kept)


def test_a_shared_or_foreign_directory_is_refused_and_unchanged(tmp_path, monkeypatch):
    (tmp_path / "thesis.tex").touch()
    tmp_path.chmod(0o775)
    with pytest.raises(cache.UntrustedDirectoryError, match="unrelated files"):
        cache.make_directory_private(tmp_path)
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    with pytest.raises(cache.UntrustedDirectoryError, match="another user owns"):
        cache.make_directory_private(tmp_path)
    assert (tmp_path.stat().st_mode & 0o777, os.listdir(tmp_path)) == (0o775, ["thesis.tex"])


def test_help_imports_no_library_and_a_usage_error_exits_with_2():
    def run_module(*arguments):
        command = [sys.executable, "-X", "importtime", "-m", "jaxhmt", *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=ROOT)

    process = run_module("denoise", "--help")
    assert (process.returncode, run_module("denoise").returncode) == (0, 2)
    assert "argparse" in process.stderr
    assert "numpy" not in process.stderr
