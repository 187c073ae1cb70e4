"""Console output: progress, warnings and errors on standard error, and results on standard output."""

import json
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from tqdm import tqdm

from jaxhmt.cli import termination
from jaxhmt.cli.formats.data import Data

MAX_LISTED_ITEMS = 8

# The default lock is a named semaphore, which starts a tracker process and leaks on an exit by a signal.
tqdm.set_lock(threading.RLock())


class Report:
    """Collects each file's outcome, and prints it at once or, as JSON, at the end."""

    def __init__(self, *, as_json: bool, quiet: bool) -> None:
        self.as_json, self.quiet = as_json, quiet
        self.results: list[dict[str, Any]] = []
        self.errors: list[dict[str, Any]] = []
        self.skipped: list[str] = []

    def __enter__(self) -> Self:
        termination.exit_callbacks.append(self._print_json)
        return self

    def __exit__(self, *_: object) -> None:
        termination.exit_callbacks.remove(self._print_json)
        self._print_json()

    @contextmanager
    def catch_errors(self, path: Path | None) -> Iterator[None]:
        """Record an error in the block as a failure of `path`, and continue after the block."""
        try:
            yield
        except BrokenPipeError:
            raise
        except (ValueError, OSError, MemoryError, RuntimeError) as error:
            message = str(error) or "out of memory"
            if isinstance(error, OSError) and error.strerror:
                is_other_file = error.filename and Path(error.filename) != path
                message = f"{error.filename}: {error.strerror}" if is_other_file else error.strerror
            self.errors.append({"input": path and str(path), "error": message})
            _print_escaped(f"jaxhmt: error: {f'{path}: ' if path else ''}{message}", sys.stderr)

    def add_result(
        self, facts: dict[str, Any], text: str, warnings: Sequence[str] = (), ignore_quiet: bool = False
    ) -> None:
        """Record a success: `facts` for `--json`, and otherwise `text`."""
        self.results.append(facts | {"warnings": list(warnings)})
        if text and not self.as_json and (ignore_quiet or not self.quiet):
            _print_escaped(text, sys.stdout)
        self.print_warnings(facts.get("input") or facts["output"], warnings)

    def add_skipped(self, directory: Path, paths: Sequence[Path]) -> None:
        """Record the entries of an input directory that are not read."""
        self.skipped += map(str, paths)
        if paths:
            names = format_list([path.name + "/" * path.is_dir() for path in paths])
            self.print_warnings(directory, [f"skipped, as not supported input files: {names}"])

    def print_warnings(self, path: str | Path, warnings: Sequence[str]) -> None:
        for warning in warnings:
            _print_escaped(f"jaxhmt: warning: {path}: {warning}", sys.stderr)

    @contextmanager
    def show_progress(self, label: str, total: int) -> Iterator[tqdm]:
        """A progress bar, on a terminal only. A thread refreshes the elapsed time while JAX compiles."""
        layout = "{desc} {n_fmt}/{total_fmt} |{bar}| {elapsed}" + (", {remaining} left" if total > 1 else "")
        with tqdm(desc=label, total=total, bar_format=layout, leave=False, disable=self.quiet or None) as bar:
            finished = threading.Event()

            def refresh_bar() -> None:
                while not finished.wait(0.5):
                    bar.refresh()

            thread = threading.Thread(target=refresh_bar)
            thread.start()
            termination.exit_callbacks.append(bar.close)
            try:
                yield bar
            finally:
                termination.exit_callbacks.remove(bar.close)
                finished.set()
                thread.join()

    def map_files[T](
        self, label: str, paths: Collection[Path], function: Callable[[Path], T]
    ) -> dict[Path, T]:
        """The result of `function` for each of `paths` where it succeeds; errors are recorded."""
        results = {}
        with self.show_progress(label, len(paths)) as bar:
            for path in paths:
                with self.catch_errors(path):
                    results[path] = function(path)
                bar.update()
        return results

    def _print_json(self) -> None:
        if self.as_json:
            outcome = {"results": self.results, "errors": self.errors, "skipped": self.skipped}
            print(json.dumps(outcome, indent=2), flush=True)


def format_facts(facts: dict[str, Any]) -> str:
    """`facts` on one line, without the empty ones."""

    def format_fact(name: str, value: Any) -> str:
        match value:
            case True:
                return name
            case list() if name in ("shape", "lines"):
                return f"{name} {(' x ' if name == 'shape' else ' to ').join(map(str, value))}"
        return f"{name} {format_list(value if isinstance(value, list) else [value])}"

    return "; ".join(format_fact(name, value) for name, value in facts.items() if value)


def format_list(items: Sequence[Any]) -> str:
    """The first `MAX_LISTED_ITEMS` of `items`, and the number of the others."""
    texts = [f"{item:.4g}" if isinstance(item, float) else str(item) for item in items[:MAX_LISTED_ITEMS]]
    return ", ".join(texts + [f"and {len(items) - MAX_LISTED_ITEMS} more"] * (len(items) > MAX_LISTED_ITEMS))


def _print_escaped(text: str, stream: Any) -> None:
    # Names come from files, so they may hold escape sequences or characters that `stream` cannot encode.
    escaped = "".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text)
    encoding = stream.encoding or "utf-8"
    tqdm.write(escaped.encode(encoding, "backslashreplace").decode(encoding), stream)
    stream.flush()  # an exit on a signal flushes nothing


def describe_layout(data: Data) -> tuple[dict[str, Any], str]:
    """What the file was read as: for `--json`, and as text."""
    kind, count = ("signal", "image", "volume")[data.ndim - 1], len(data.examples)
    text = f"{count} {kind}{'s' * (count > 1)}" + f" of {data.channels} channels" * (data.channels > 1)
    return {"read_as": kind, "ndim": data.ndim, "examples": count, "channels": data.channels}, text
