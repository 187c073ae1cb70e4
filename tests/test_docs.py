"""Runs the manual: every Python block, and every `jaxhmt` line of a shell block, in each page's order."""

import ast
import glob
import inspect
import re
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import jaxhmt as hmt
from jaxhmt.cli.main import main

ROOT = Path(__file__).parents[1]
# Each of these pages uses the data that the first block of another page creates.
SETUP_PAGES = {
    "docs/classification.md": "docs/tutorials/classifying.md",
    "docs/command-line.md": "docs/quickstart.md",
}


def extract_examples(page):
    blocks = re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    return [
        (language, code) for language, code in blocks if language == "python" or code.startswith("jaxhmt ")
    ]


PAGES = ["README.md", *sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize("page", list(filter(extract_examples, PAGES)))
@pytest.mark.slow
def test_examples_run(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    request.addfinalizer(lambda: plt.close("all"))
    namespace = {"__name__": __name__}
    for language, code in (
        extract_examples(SETUP_PAGES[page])[:1] if page in SETUP_PAGES else []
    ) + extract_examples(page):
        if language == "python":
            exec(compile(code, page, "exec"), namespace)
            continue
        for line in code.splitlines():
            arguments = shlex.split(line, comments=True)[1:]
            assert (
                main([path for pattern in arguments for path in sorted(glob.glob(pattern)) or [pattern]]) == 0
            ), line


def parse_equation_numbers(text):
    """The numbers in a list such as `4, 25`, `18 to 21` or `16 and 17`."""
    ranges = re.findall(r"(\d+)(?:\s+to\s+(\d+))?", text)
    return {number for first, last in ranges for number in range(int(first), int(last or first) + 1)}


def find_cited_equations(node):
    docstring = ast.get_docstring(node) or ""
    lists = re.findall(r"equations?\s+(\d+(?:(?:,|,?\s+and|\s+to)\s+\d+)*)", docstring, re.IGNORECASE)
    return parse_equation_numbers(", ".join(lists))


def find_equation_row_errors(row):
    """The errors in a row of paper.md's table. Each function must cite one of the row's equations."""
    equations = parse_equation_numbers(row.split("|")[1])
    locations = re.findall(r"`([\w./]+\.py)`(?:: (`\w+`(?:, `\w+`)*))?", row)
    errors = [] if locations else [f"no file in {row}"]
    for path, names in locations:
        module = ast.parse((ROOT / "jaxhmt" / path).read_text("utf-8"))
        functions = {node.name: node for node in ast.walk(module) if isinstance(node, ast.FunctionDef)}
        for name in re.findall(r"\w+", names):
            if name not in functions:
                errors.append(f"{path} has no function {name}")
            elif not equations & (find_cited_equations(functions[name]) | find_cited_equations(module)):
                errors.append(f"{path}: {name} cites none of equations {sorted(equations)}")
    return errors


def test_the_equation_table_names_functions_that_cite_the_equations():
    rows = re.findall(r"^\| \d.*", (ROOT / "docs/paper.md").read_text("utf-8"), re.MULTILINE)
    assert set().union(*(parse_equation_numbers(row.split("|")[1]) for row in rows)) >= set(range(16, 34))
    assert [error for row in rows for error in find_equation_row_errors(row)] == []


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("| 16, 17 | `fitting/em.py`: `em_step` |", "cites none"),
        ("| 26 to 33 | `fitting/em.py`: `em_step`, `upward_step` |", "no function upward_step"),
        ("| 26 | `em_step` |", "no file"),
    ],
)
def test_a_wrong_equation_row_is_detected(row, message):
    (error,) = find_equation_row_errors(row)
    assert message in error


def find_unknown_keywords(text):
    """Keywords in inline calls, such as `fit(..., tol=)`, that the public function does not take."""
    return [
        f"{name}({keyword}=)"
        for name, arguments in re.findall(r"`(?:hmt\.|jaxhmt\.)?(\w+)\(([^`]*)\)`", text)
        if name in hmt.__all__
        for keyword in re.findall(r"(\w+)=(?!=)", re.sub(r"\(.*\)", "", arguments))
        if keyword not in inspect.signature(getattr(hmt, name)).parameters
    ]


def test_inline_calls_use_existing_keywords():
    assert find_unknown_keywords("`hmt.fit(init(c, states=3), c, tol=0, steps=)`") == ["fit(steps=)"]
    errors = {page: find_unknown_keywords((ROOT / page).read_text("utf-8")) for page in PAGES}
    assert {page: keywords for page, keywords in errors.items() if keywords} == {}


def test_public_functions_have_a_docstring_and_a_named_annotated_first_parameter():
    """A wrapper that hides a signature shows `(*args, **kwargs)` in the reference."""
    functions = {name: getattr(hmt, name) for name in hmt.__all__ if name.islower() and name != "inference"}
    assert "fit" in functions
    for name, function in functions.items():
        signature = inspect.signature(function)
        first = next(iter(signature.parameters.values()))
        assert function.__doc__, name
        assert first.kind not in (first.VAR_POSITIONAL, first.VAR_KEYWORD), name
        assert signature.empty not in (first.annotation, signature.return_annotation), name
