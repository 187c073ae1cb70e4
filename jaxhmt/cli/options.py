"""The command's arguments. Nothing here may import the library, so that `--help` answers at once."""

import argparse
import codecs
import math
from contextlib import suppress
from typing import Any
lazy import importlib.metadata

MAX_SAMPLES = 150_000_000
PRIOR_STEPS = 1000
INPUTS_HELP = "tables, NPY, WAV, PNG, JPEG, TIFF or NIfTI files, or directories of them"
OUTPUT_HELP = "a file, or a directory for the results of several"


class _VersionAction(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print("jaxhmt", importlib.metadata.version("jaxhmt"))
        parser.exit()


def _parse_count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a non-negative integer, not {text!r}")
    return int(text)


def _parse_missing_value(text: str) -> float:
    with suppress(ValueError):
        if not math.isinf(float(text)):
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a finite number or nan, not {text!r}")


def _parse_widths(text: str) -> list[float]:
    with suppress(ValueError):
        widths = list(map(float, text.split(",")))
        if all(0 <= width < math.inf for width in widths):
            return widths
    raise argparse.ArgumentTypeError(f"expected non-negative numbers with commas between them, not {text!r}")


def _parse_delimiter(text: str) -> str:
    character = "\t" if text in ("tab", r"\t") else text
    if len(character) != 1:
        raise argparse.ArgumentTypeError(f"expected one character or tab, not {text!r}")
    return character


def _parse_encoding(text: str) -> str:
    try:
        return codecs.lookup(text).name
    except LookupError:
        raise argparse.ArgumentTypeError(f"unknown encoding {text!r}") from None


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="jaxhmt",
        description="Restore, model, classify and segment signals and images with hidden Markov trees.",
        epilog="Start with: jaxhmt denoise noisy.wav clean.wav",
    )
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, title="commands", metavar="COMMAND")
    for name, summary, add_arguments in (
        ("denoise", "remove noise and fill gaps", _add_denoise_arguments),
        ("deconvolve", "remove a known blur, and the noise", _add_deconvolve_arguments),
        ("fit", "learn a model, a classifier, a segmenter, a prior or a noise model", _add_fit_arguments),
        ("classify", "give each example a label", _add_classify_arguments),
        ("segment", "give each sample or pixel a label", _add_segment_arguments),
        ("sample", "draw a signal or texture from a model", _add_sample_arguments),
        ("inspect", "show a model, or how a file is read", _add_inspect_arguments),
    ):
        command = commands.add_parser(
            name, help=summary, description=f"{summary.capitalize()}.", allow_abbrev=False
        )
        add_arguments(command)
        command.add_argument("--json", action="store_true", help="print one JSON object, for programs")
        command.add_argument("-q", "--quiet", action="store_true", help="show no progress bar and no summary")
        _add_reading_arguments(command)
    return parser


def _add_restoration_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="IN", help=INPUTS_HELP)
    parser.add_argument("output", metavar="OUT", help=OUTPUT_HELP)
    parser.add_argument(
        "--sigma",
        type=float,
        help="the noise's standard deviation; a WAV's full scale is 1 (default: estimated)",
    )
    parser.add_argument("--prior", help="auto (the default), fit, or a file from fit --task prior")
    _add_format_argument(parser, "write the unrounded numbers alone, in this format")
    _add_output_arguments(parser, "the input and the result")


def _add_deconvolve_arguments(parser: argparse.ArgumentParser) -> None:
    _add_restoration_arguments(parser)
    blur = parser.add_mutually_exclusive_group(required=True)
    blur.add_argument(
        "--psf",
        metavar="FILE",
        help="the centred point-spread function, in any input format; scaled to sum to 1",
    )
    blur.add_argument(
        "--gaussian",
        type=_parse_widths,
        metavar="WIDTHS",
        help="a Gaussian blur's standard deviation in samples: one number, or one for each axis, as 2,1,1",
    )
    parser.add_argument(
        "--boundary", choices=("unknown", "periodic"), help="periodic, if the data wrap around"
    )


def _add_denoise_arguments(parser: argparse.ArgumentParser) -> None:
    _add_restoration_arguments(parser)
    _add_noise_arguments(parser)
    parser.add_argument(
        "--noise-file",
        metavar="FILE",
        help="take the noise from a noise-only recording in the inputs' units, or from a saved noise model",
    )
    parser.add_argument(
        "--outliers",
        choices=("keep", "remove"),
        help="remove replaces spikes, hot pixels and far outliers by estimates (default: keep)",
    )
    _add_transform_arguments(parser)
    parser.add_argument(
        "--boundary", choices=("reflect", "periodic"), help="periodic, if the data wrap around"
    )


def _add_fit_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="IN", help=INPUTS_HELP)
    parser.add_argument("output", metavar="MODEL", help="the .npz file to write")
    parser.add_argument(
        "--task",
        choices=("model", "classifier", "segmenter", "prior", "noise"),
        default="model",
        help="what to learn (default: model). Labels are the directories' names or, in one directory, the"
        " files'. A prior, from clean examples, and a noise model, from one file, are for denoise",
    )
    parser.add_argument("--label-column", metavar="NAME", help="take labels from this column; implies --rows")
    _add_transform_arguments(parser)
    parser.add_argument(
        "--model",
        choices=("tree", "independent", "chain"),
        help="the dependencies between states (default: tree)",
    )
    parser.add_argument("--steps", type=_parse_count, help=f"of a prior's training (default: {PRIOR_STEPS})")
    _add_noise_arguments(parser)
    parser.add_argument(
        "--noise-only", action="store_true", default=None, help="for --task noise: the input holds no signal"
    )
    _add_output_arguments(parser, "a model's states, mixtures and convergence, or a noise model")


def _add_classify_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model_path", metavar="MODEL", help="from fit --task classifier")
    parser.add_argument("inputs", nargs="+", metavar="IN", help=INPUTS_HELP)
    parser.add_argument("-o", "--output", metavar="CSV", help="write the labels and probabilities as a table")
    parser.add_argument("--label-column", metavar="NAME", help="score against this column; implies --rows")
    _add_output_arguments(parser)


def _add_segment_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model_path", metavar="MODEL", help="from fit --task segmenter")
    parser.add_argument("inputs", nargs="+", metavar="IN", help=INPUTS_HELP)
    parser.add_argument(
        "output", metavar="OUT", help=f"{OUTPUT_HELP}; in images, classes are numbered from 0"
    )
    _add_format_argument(parser, "write the labels in this format")
    _add_output_arguments(parser, "the labels over the input")


def _add_sample_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model_path", metavar="MODEL", help="from fit")
    parser.add_argument("output", metavar="OUT", help="the file to write")
    parser.add_argument(
        "--like",
        metavar="FILE",
        required=True,
        help="gives the size, the format and the scaling coefficients",
    )
    parser.add_argument("--seed", type=_parse_count, default=0, help="of the random numbers (default: 0)")
    _add_output_arguments(parser, "the sample beside that file")


def _add_inspect_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="FILE", help=f"models, or {INPUTS_HELP}")


def _add_noise_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--noise",
        choices=("auto", "white", "coloured", "varying", "poisson"),
        help="the kind of noise (default: auto, which decides from the data)",
    )
    parser.add_argument(
        "--noise-range",
        metavar="START:STOP",
        help="take the noise from this part of the input, which holds no signal: in seconds for a WAV, in the"
        " values of a table's axis (START/STOP for timestamps), and otherwise in indices from 0, with one"
        " comma-separated range for each axis of an image or a volume. STOP is excluded; either may be empty",
    )


def _add_transform_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--wavelet", help="haar, or of the db, sym or coif families, such as sym4")
    parser.add_argument("--levels", type=_parse_count, help="the depth of the transform")
    parser.add_argument("--states", type=_parse_count, help="the number of hidden states")


def _add_format_argument(parser: argparse.ArgumentParser, description: str) -> None:
    parser.add_argument("--format", choices=("npy", "csv"), help=f"{description} (default: the input's)")


def _add_output_arguments(parser: argparse.ArgumentParser, plot_content: str | None = None) -> None:
    if plot_content:
        parser.add_argument("--plot", metavar="PATH", help=f"draw {plot_content}, as PNG, PDF or SVG")
    parser.add_argument("-f", "--force", action="store_true", help="replace files that exist")


def _add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading files").add_argument
    add(
        "--ndim",
        type=int,
        choices=(1, 2, 3),
        help="how many trailing axes are space: 3 makes a stack a volume",
    )
    add("--channel-axis", type=int, metavar="AXIS", help="NPY: the axis of colours or sensors")
    add("--rows", action="store_true", help="CSV, NPY: each row is an example of its own")
    add(
        "--columns",
        type=lambda text: [name.strip() for name in text.split(",")],
        metavar="A,B",
        help="CSV: the samples, by name or by number from 1 (default: all measurements)",
    )
    add(
        "--axis",
        metavar="COLUMN",
        help="CSV: the column that orders the rows, by name or number, or none for evenly spaced rows",
    )
    add(
        "--missing-value",
        dest="missing_values",
        action="append",
        type=_parse_missing_value,
        metavar="V",
        help="a value that means no data, such as -9999: ignored, and written back unchanged; repeatable",
    )
    add("--delimiter", type=_parse_delimiter, metavar="CHAR", help="CSV: one character, or tab")
    add("--decimal", choices=(".", ","), metavar="MARK", help="CSV: the decimal point or comma")
    add("--header-rows", type=_parse_count, metavar="N", help="CSV: the number of lines above the data")
    add("--encoding", type=_parse_encoding, help="CSV: such as utf-16 (default: utf-8)")
    add(
        "--max-samples",
        type=_parse_count,
        default=MAX_SAMPLES,
        metavar="N",
        help="refuse larger files (default: %(default)s)",
    )
