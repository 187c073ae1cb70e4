"""Runs the examples in the library's docstrings, with `hmt`, `np`, `pywt` and `jax` imported."""

import doctest
import importlib
from pathlib import Path

import jax
import numpy as np
import pytest
import pywt

import jaxhmt as hmt

ROOT = Path(__file__).parents[1]
MODULE_NAMES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("jaxhmt/**/*.py"))
    if ">>> " in path.read_text("utf-8")
]


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_docstring_examples_print_their_output(module_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"hmt": hmt, "np": np, "pywt": pywt, "jax": jax, "__name__": "__main__"}
    results = doctest.testmod(
        importlib.import_module(module_name), globs=namespace, verbose=False, report=False
    )
    assert results.attempted > 0
    assert results.failed == 0, "the captured output has the differences"
