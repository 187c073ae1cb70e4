"""Trains one of the priors that the package ships. docs/priors.md has the commands and their times."""

import argparse
from pathlib import Path

import jax
import numpy as np

import jaxhmt as hmt
from experiments.priors import images, signals, volumes

TRAINING_SETS = {"signals": signals, "photographs": images, "volumes": volumes}
REPORT_INTERVAL = 500


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.priors", description=__doc__)
    parser.add_argument("name", choices=TRAINING_SETS)
    parser.add_argument("pictures", type=Path, help="contains the single photographs of docs/priors.md")
    parser.add_argument("collections", type=Path, help="contains its three collections, as WebP files")
    parser.add_argument("output", type=Path, help="an interrupted run resumes from OUTPUT.checkpoint")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--start", type=hmt.load, help="a saved prior to train further")
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--model", choices=["tree", "independent"], default="tree")
    arguments, errors = parser.parse_args(), []

    def report_progress(step: int, error: float) -> None:
        errors.append(error)
        if step % REPORT_INTERVAL == 0:
            mean_error = np.mean(errors[-REPORT_INTERVAL:])
            print(f"step {step}: error relative to the noise {mean_error:.4f}", flush=True)

    training_set = TRAINING_SETS[arguments.name]
    prior = hmt.train_prior(
        training_set.build_training_set(
            list(images.load_photographs(arguments.pictures, arguments.collections))
        ),
        jax.random.key(0),
        channel_axis=-1,
        sigma=training_set.NOISE_RANGE,
        steps=arguments.steps,
        stages=training_set.STAGE_COUNT,
        states=8,
        model=arguments.model,
        start=arguments.start,
        batch_size=arguments.batch_size,
        checkpoint=f"{arguments.output}.checkpoint",
        progress=report_progress,
    )
    hmt.save(arguments.output, prior)


if __name__ == "__main__":
    main()
