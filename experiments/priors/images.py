"""Training images of the shipped prior: freely licensed photographs, and generated images."""

import string
from collections.abc import Iterator
from pathlib import Path

import matplotlib as mpl
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from experiments.generators import signals
from experiments.generators.fields import draw_log_uniform, draw_smooth_field, draw_weighted, standardize

NOISE_RANGE = (7, 70)  # of 255
STAGE_COUNT = 5
SIDE = 192  # of a generated image
LUMINANCE = np.float32([[0.299], [0.587], [0.114]])
COLOUR_FRACTION = 0.3  # of the images that are also used in colour

# docs/priors.md lists the sources and credits.
WALLPAPER_PREFIXES = (
    *("aitzgorri_", "friends_", "life_", "picosdeeuropa_", "sunset_", "Picture_0B_", "Picture_1A_"),
    *("seeding_", "Wine_"),
)
LOSSLESS_FILES = (
    *("cvo9xd_keong_macan_srgb8.png", "tmshre_riaphotographs_srgb8.png", "u76c0g_bliznaca_srgb8.png"),
    *("chelsea.png", "coffee.png", "grass.png", "gravel.png"),
)


def load_photographs(pictures: Path, collections: Path) -> Iterator[np.ndarray]:
    """Yield the named files of `pictures` and the WebP files of `collections`, in colour at several sizes.

    Downsampling removes the JPEG artefacts of the wallpapers.
    """
    selected = sorted(collections.rglob("*.webp"))
    for name in (*WALLPAPER_PREFIXES, *LOSSLESS_FILES):
        if not (paths := sorted(pictures.rglob(f"{name}*"))):
            raise SystemExit(f"{pictures} contains no file matching {name}*")
        selected.append(paths[0])
    for path in selected:
        image = Image.open(path).convert("RGB")
        longest_side = min(max(image.size), 768)
        for factor in (1, 0.75, 0.55):
            size = [round(length * factor * longest_side / max(image.size)) for length in image.size]
            yield np.float32(image.resize(size, Image.Resampling.LANCZOS))


def draw_dead_leaves(rng: np.random.Generator, textures: list[np.ndarray], size: int = SIDE) -> np.ndarray:
    """Draw occluding shapes of power-law sizes, filled with gradients, stripes or patches of `textures`."""
    canvas_size = 3 * size  # supersampled, to antialias the edges
    canvas, contrast = np.full((canvas_size, canvas_size), 128, np.float32), rng.uniform(20, 65)
    min_radius, dominant_angle = rng.uniform(8, 40), rng.choice([0, rng.uniform(0, np.pi)])
    radii = min_radius / np.sqrt(rng.uniform((min_radius / 400) ** 2, 1, int(2.5e5 / min_radius**2)))
    for radius in [*rng.uniform(200, 500, 8), *radii]:
        centre = rng.uniform(0, canvas_size, 2)
        box = tuple(
            slice(max(0, int(c - 1.5 * radius)), min(canvas_size, int(c + 1.5 * radius))) for c in centre
        )
        rows, columns = (np.float32(grid - c) for grid, c in zip(np.ogrid[box], centre, strict=True))
        angle = dominant_angle + np.pi / 2 * rng.integers(2) if rng.random() < 0.4 else rng.uniform(0, np.pi)
        u, v = (
            rows * np.cos(angle) + columns * np.sin(angle),
            columns * np.cos(angle) - rows * np.sin(angle),
        )
        scaled_v = np.abs(v) * np.exp(rng.exponential(0.7))
        distance = np.hypot(u, scaled_v) if rng.random() < 0.5 else np.maximum(np.abs(u), scaled_v)
        fill = rng.normal(128, contrast) + rng.normal(0, 12) * u / radius
        fill_selector = rng.random()
        if fill_selector < 0.25 and radius > 30:
            phase = (v + rng.normal(0, 0.15) * u * u / radius) * 2 * np.pi / (8 + rng.exponential(14))
            fill = fill + rng.exponential(22) * np.tanh(rng.uniform(0.7, 3) * np.sin(phase))
        elif fill_selector < 0.6 and radius > 30:
            source = textures[rng.integers(len(textures))]
            source_indices = [
                (rng.integers(n) + w / 3).astype(int) for n, w in zip(source.shape, (u, v), strict=True)
            ]
            patch = source[
                tuple(
                    np.abs(i % (2 * n - 2) - n + 1) for i, n in zip(source_indices, source.shape, strict=True)
                )
            ]
            fill = fill + rng.uniform(0.3, 1) * (patch - patch.mean())
        np.copyto(canvas[box], fill, where=distance < radius)
    blurred = Image.fromarray(canvas).resize(
        (round(size * rng.uniform(0.7, 1.3)),) * 2, Image.Resampling.BICUBIC
    )
    downsampled = np.asarray(blurred.resize((size, size), Image.Resampling.BICUBIC))
    return np.float32(downsampled.clip(0, 255) + rng.uniform(0, 3) * rng.normal(size=downsampled.shape))


def draw_text(rng: np.random.Generator) -> np.ndarray:
    """Lines of random words in one of Matplotlib's fonts, under uneven lighting."""
    fonts = sorted(Path(mpl.get_data_path(), "fonts", "ttf").glob("DejaVuS*[!y].ttf"))
    font_size = int(draw_log_uniform(rng, 16, 80))
    font = ImageFont.truetype(fonts[rng.integers(len(fonts))], font_size)
    canvas, characters = Image.new("L", (3 * SIDE,) * 2), list(string.printable[:62] + "etaoinsr " * 12)
    for row in range(0, 3 * SIDE, int(font_size * rng.uniform(1.1, 2))):
        ImageDraw.Draw(canvas).text((0, row), "".join(rng.choice(characters, 90)), 255, font)
    canvas = canvas.rotate(rng.choice([0, rng.normal(0, 5)]), Image.Resampling.BICUBIC)
    ink = np.float32(canvas.crop((SIDE // 2,) * 2 + (5 * SIDE // 2,) * 2).reduce(2)) / 255
    ink = ndimage.gaussian_filter(ink, rng.uniform(0, 0.7))
    return rng.uniform(60, 255) * ink * (1 + rng.uniform(0, 0.2) * draw_smooth_field(rng, ink.shape, 2))


def draw_cells(rng: np.random.Generator) -> np.ndarray:
    """Textured bodies, membranes, filaments and spots on a dark background, blurred by the optics."""
    shape = (SIDE, SIDE)

    def draw_blobs(scale: float) -> np.ndarray:
        return standardize(ndimage.gaussian_filter(rng.normal(size=shape), scale))

    outline = draw_blobs(draw_log_uniform(rng, 3, 25)) - rng.uniform(-0.5, 1.2)
    image = (outline > 0) * np.exp(rng.uniform(0, 0.5) * draw_blobs(draw_log_uniform(rng, 0.8, 5)))
    image += rng.exponential(0.5) * np.exp(-np.square(outline / 0.1))
    for _ in range(rng.integers(4)):
        ridges = draw_blobs(rng.uniform(3, 30, 2))
        distance = ridges / (np.hypot(*np.gradient(ridges)) + 1e-3)
        image += rng.exponential(0.7) * np.exp(-np.square(distance) + 0.6 * draw_blobs(10))
    image += rng.exponential(0.2) * standardize(signals.draw_peaks(rng, shape))
    return draw_log_uniform(rng, 8, 60) * standardize(ndimage.gaussian_filter(image, rng.uniform(0.6, 2.2)))


def draw_gratings(rng: np.random.Generator) -> np.ndarray:
    """Regions of stripes, grids and weaves, bent as on cloth."""
    shape, image = (SIDE, SIDE), 0
    grid = np.indices(shape) + [
        draw_log_uniform(rng, 0.1, 8) * draw_smooth_field(rng, shape, 2) for _ in "yx"
    ]
    for _ in range(3):
        angle, waves = rng.uniform(0, np.pi), []
        for direction in (angle, angle + rng.normal(np.pi / 2, 0.2)):
            phase = np.cos(direction) * grid[0] + np.sin(direction) * grid[1]
            wave = np.sin(2 * np.pi * phase / draw_log_uniform(rng, 2.6, 20)) + rng.normal(0, 0.3)
            waves.append(np.tanh(draw_log_uniform(rng, 0.3, 4) * wave))
        pattern = standardize((waves[0], waves[0], waves[0] + waves[1], waves[0] * waves[1])[rng.integers(4)])
        shading = draw_smooth_field(rng, shape, 5)
        region = draw_log_uniform(rng, 5, 45) * pattern * np.exp(0.3 * shading) + rng.normal(0, 20) * shading
        image = np.where(draw_smooth_field(rng, shape, 4) > 0.3, region + rng.normal(0, 40), image)
    return ndimage.gaussian_filter(image, 0.4) + rng.uniform(0, 3) * rng.normal(size=shape)


def draw_image(rng: np.random.Generator, textures: list[np.ndarray]) -> np.ndarray:
    """One generated grey image. A few have far more contrast than eight bits hold."""
    shape, contrast = (SIDE, SIDE), draw_log_uniform(rng, 8, 80)
    families = {
        lambda: draw_dead_leaves(rng, textures): 6,
        lambda: draw_gratings(rng): 2.5,
        lambda: draw_cells(rng): 2.5,
        lambda: draw_text(rng): 1,
        lambda: contrast * draw_smooth_field(rng, shape, 12): 0.7,
        lambda: contrast * standardize(signals.draw_pieces(rng, shape)): 0.7,
        lambda: contrast * standardize(signals.draw_pattern(rng, shape)): 0.5,
        lambda: contrast * signals.draw_background(rng, shape): 0.3,
    }
    image = draw_weighted(rng, families)()
    return np.float32(image * (draw_log_uniform(rng, 2, 100) if rng.random() < 0.06 else 1))


def build_training_set(photographs: list[np.ndarray], generated_count: int = 700) -> list[np.ndarray]:
    """Images as `(rows, columns, channels)`, with one channel or three."""
    rng, grey = np.random.default_rng(0), [photograph @ LUMINANCE for photograph in photographs]
    generated = [draw_image(rng, [image[..., 0] for image in grey]) for _ in range(generated_count)]
    # The smallest size has the most colour detail.
    colour = photographs[2::3] + [image for image in photographs[1::3] if rng.random() < COLOUR_FRACTION]
    # Stains and spectral bands: mixtures of unrelated images.
    for _ in range(generated_count // 10):
        sources = np.stack([generated[index] for index in rng.integers(generated_count, size=3)], -1)
        colour.append(np.float32(sources @ (np.diag(rng.random(3)) + rng.normal(0, 0.15, (3, 3)))))
    return grey + [image[..., None] for image in generated] + colour
