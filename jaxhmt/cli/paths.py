"""The input files of a command, and the paths of its outputs."""

import os
from argparse import Namespace
from collections.abc import Collection, Sequence
from pathlib import Path

from jaxhmt.cli import formats
from jaxhmt.cli.formats import FORMATS, get_stem, get_suffix
from jaxhmt.cli.report import Report

PLOT_SUFFIXES = (".png", ".pdf", ".svg")
DEFAULT_PLOT_SUFFIX = ".plot.png"


def list_inputs(arguments: Namespace, report: Report, suffixes: Collection[str] = FORMATS) -> list[Path]:
    """The input paths, with each directory replaced by its files that end in one of `suffixes`, sorted."""
    outputs = {
        Path(path).resolve() for name in ("output", "plot") if (path := getattr(arguments, name, None))
    }

    def is_input_file(path: Path) -> bool:
        is_output = path.name.endswith(DEFAULT_PLOT_SUFFIX) or path.resolve() in outputs
        return get_suffix(path) in suffixes and not (path.name.startswith(".") or is_output or path.is_dir())

    sources: list[Path] = []
    for path in map(Path, arguments.inputs):
        if not path.is_dir():
            sources.append(path)
            continue
        if (
            arguments.command in ("denoise", "deconvolve", "segment")
            and Path(arguments.output).resolve() == path.resolve()
        ):
            raise ValueError(
                f"{path} is both an input and the output directory, so another run would read the results as"
                f" inputs; write to {path / 'output'}"
            )
        with report.catch_errors(path):
            entries = sorted(path.iterdir())
            report.add_skipped(path, [entry for entry in entries if not is_input_file(entry)])
            if not (files := list(filter(is_input_file, entries))):
                raise ValueError(f"the directory has no file that ends in one of {', '.join(suffixes)}")
            sources += files
    return sources


class OutputPaths:
    """Validates output paths before any computation. Each can be reserved only once."""

    def __init__(self, arguments: Namespace, sources: Sequence[Path]) -> None:
        self.arguments = arguments
        inputs = getattr(arguments, "inputs", ())
        self.needs_directory = len(inputs) > 1 or any(map(os.path.isdir, inputs))
        self.sources = {path.resolve() for path in sources}
        self.reserved: set[Path] = set()

    def reserve_file(
        self, name: str | Path, suffixes: Collection[str], replaceable: Path | None = None
    ) -> Path:
        """The path `name`, if it can be written. Of the input files, only `replaceable` can."""
        path = Path(name)
        if get_suffix(path) not in suffixes:
            raise ValueError(f"the name {path} must end in {' or '.join(suffixes)}")
        if (resolved := path.resolve()) in self.reserved:
            raise ValueError(f"{path} is already another result of this call")
        if resolved in self.sources and not (replaceable and resolved == replaceable.resolve()):
            raise ValueError(f"{path} is one of the inputs")
        if path.is_dir():
            raise ValueError(f"{path} is a directory")
        if path.exists() and not self.arguments.force:
            raise ValueError(f"{path} exists; --force replaces it")
        ancestor = next(parent for parent in resolved.parents if parent.exists())
        if not (ancestor.is_dir() and os.access(ancestor, os.W_OK | os.X_OK)):
            raise ValueError(f"{path} cannot be created: {ancestor} is not a writable directory")
        self.reserved.add(resolved)
        return path

    def reserve_result(
        self, source: Path, default_name: str | None = None, in_place: bool = False
    ) -> tuple[Path, Path | None]:
        """The paths of the result and any plot for `source`. With `in_place`, the result may replace it."""
        source.stat()  # a missing input is reported before any conflict of its output
        if formats.get_format(source) == "jpeg":
            default_name = f"{get_stem(source)}.png"
        suffixes: Collection[str] = FORMATS
        if output_format := getattr(self.arguments, "format", None):
            default_name, suffixes = f"{get_stem(source)}.{output_format}", [f".{output_format}"]
        target = self._resolve_directory(self.arguments.output, default_name or source.name, FORMATS)
        if get_suffix(target) in (".jpg", ".jpeg"):
            raise ValueError(f"JPEG is lossy, so it is only an input format; write {get_stem(target)}.png")
        target = self.reserve_file(target, suffixes, source if in_place else None)
        if self.arguments.plot is None:
            return target, None
        plot_path = self._resolve_directory(
            self.arguments.plot, source.name + DEFAULT_PLOT_SUFFIX, PLOT_SUFFIXES
        )
        return target, self.reserve_file(plot_path, PLOT_SUFFIXES)

    def _resolve_directory(self, argument: str, default_name: str, suffixes: Collection[str]) -> Path:
        """The file `argument`, or `default_name` within it if it names a directory."""
        path = Path(argument)
        if path.is_dir() or argument.endswith(("/", os.sep)):
            return path / default_name
        if self.needs_directory and (path.exists() or get_suffix(path) in suffixes):
            raise ValueError(f"several inputs need a directory for their results, not {path}")
        return path / default_name if self.needs_directory else path
