"""Segments a texture mosaic, prints the pixel accuracy and saves results/mosaic.png."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import jaxhmt as hmt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="contains mosaic.npz, with train, image and labels")
    with np.load(parser.parse_args().directory / "mosaic.npz") as data:
        textures, image, true_labels = data["train"], data["image"], data["labels"]
    predicted_labels = hmt.segment(hmt.fit_segmenter(textures, np.arange(len(textures))), image)
    print(f"Pixel accuracy: {np.mean(predicted_labels == true_labels):.4f}")

    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 2.6), layout="constrained")
    left.imshow(image, cmap="gray")
    right.imshow(predicted_labels)
    for label in range(len(textures)):
        right.contour(true_labels == label, [0.5], colors="red", linewidths=0.8)
    for axes, title in ((left, "Mosaic"), (right, "Predicted labels and true boundaries")):
        axes.set(title=title, xticks=[], yticks=[])
    Path("results").mkdir(exist_ok=True)
    figure.savefig("results/mosaic.png", dpi=80)


if __name__ == "__main__":
    main()
