import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.conftest import CACHE_DIRECTORY


def run_concurrently(*argument_lists, **environment):
    with ExitStack() as stack:
        processes = []
        for arguments in argument_lists:
            command = [sys.executable, "-m", "tests.devices.sharded", *map(str, arguments)]
            process = subprocess.Popen(
                command,
                cwd=Path(__file__).parents[2],
                env=os.environ | environment,
                stderr=subprocess.PIPE,
                text=True,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        for process in processes:
            stderr_text = process.communicate(timeout=300)[1]
            assert process.returncode == 0, stderr_text


def test_eight_devices_match_one_and_reduce_only_statistics():
    run_concurrently(
        ["eight"],
        JAX_COMPILATION_CACHE_DIR=str(CACHE_DIRECTORY),
        JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
    )


def test_two_processes_fit_one_signal():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    run_concurrently(*(["process", port, rank] for rank in range(2)))
