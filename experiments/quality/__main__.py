"""Prints the tables of docs/accuracy.md and saves its figures. Needs the `peers` group."""

import argparse
from pathlib import Path

from experiments.quality import images, measured, real_noise, volumes, white_noise

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", help="all of them by default")
parser.add_argument(
    "--trials",
    type=int,
    default=1000,
    help="trials per signal; real-noise runs a fifth of them, others a 20th",
)
parser.add_argument(
    "--pictures", dest="image_directory", type=Path, help="a directory of greyscale PNG files, such as Set12"
)
parser.add_argument(
    "--recordings", type=Path, help="a directory of clean WAV files and single-array npz files"
)
parser.add_argument("--sets", type=Path, nargs="+", help="directories of PNG files, such as BSD68 and CBSD68")
parser.add_argument("--volumes", type=Path, nargs="+", help="NIfTI files")
parser.add_argument("--camera", type=Path, help="PolyU's CroppedImages directory")
parser.add_argument("--confocal", type=Path, help="a clone of Noise2Fast")
parser.add_argument("--output", type=Path, default=Path("results"))
arguments = parser.parse_args()
arguments.output.mkdir(parents=True, exist_ok=True)

sections = {
    "camera": lambda: arguments.camera and measured.evaluate_camera(arguments.camera),
    "confocal": lambda: (
        arguments.confocal and measured.evaluate_confocal(arguments.confocal, arguments.output)
    ),
    "preservation": lambda: arguments.recordings and measured.evaluate_preservation(arguments.recordings),
    "standard": lambda: white_noise.evaluate_standard_signals(arguments.trials),
    "others": lambda: white_noise.evaluate_other_signals(max(arguments.trials // 20, 1)),
    "real-noise": lambda: real_noise.evaluate_conditions(max(arguments.trials // 5, 1), arguments.output),
    "recordings": lambda: arguments.recordings and real_noise.evaluate_recordings(arguments.recordings),
    "folder": lambda: arguments.image_directory and images.evaluate_directory(arguments.image_directory),
    "sets": lambda: arguments.sets and images.evaluate_sets(arguments.sets),
    "photographs": lambda: images.evaluate_photographs(arguments.output),
    "colour": images.evaluate_colour_images,
    "volumes": lambda: arguments.volumes and volumes.evaluate_volumes(arguments.volumes),
    "unusual": images.evaluate_non_photographs,
}
if unknown := set(arguments.sections) - set(sections):
    parser.error(f"unknown section {', '.join(unknown)}; choose from {', '.join(sections)}")
for name in arguments.sections or sections:
    sections[name]()
