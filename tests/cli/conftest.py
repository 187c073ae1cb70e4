import json

import numpy as np
import pytest

from jaxhmt.cli.main import main
from tests.cli.commands import NOISY, Outcome, replace_denoiser, save_table


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """Runs a command line in a directory that holds a.npy and b.csv, and returns its `Outcome`."""
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", NOISY)
    save_table("b.csv", "t,volts", np.arange(1024), NOISY)

    def run_command(line):
        exit_code = main([*line.split(), "--json"])
        stdout, stderr = capsys.readouterr()
        output = json.loads(stdout)
        errors = " ".join(error["error"] for error in output["errors"])
        return Outcome(exit_code, output["results"], errors, output["skipped"], stderr)

    return run_command


@pytest.fixture
def denoise_calls(monkeypatch):
    """Replaces `denoise`, which would compile, by halving; the list of the options of its calls."""
    calls = []
    replace_denoiser(monkeypatch, lambda x, **options: calls.append(options) or np.nan_to_num(x) / 2)
    return calls
