"""`train_prior`: the loop, the optimizer and the loss."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jaxtyping import ArrayLike

from jaxhmt._utils import compilation, validation
from jaxhmt._utils.arrays import pad_trailing_axes
from jaxhmt.denoising.prior import Prior, Stages, apply_prior
from jaxhmt.denoising.training import checkpoints, crops
from jaxhmt.denoising.training.initialization import ARCHITECTURES, Architecture, initialize_prior
from jaxhmt.fitting.loop import Progress


class _Batching(NamedTuple):
    crop_size: int
    batch_size: int


class _Schedule(NamedTuple):
    step_count: int
    peak_rate: float


BATCHING = {1: _Batching(896, 8), 2: _Batching(56, 4), 3: _Batching(20, 3)}
LEARNING_RATE, WARMUP_STEP_COUNT = 0.012, 30  # the rate then falls linearly to zero
LEARNING_RATE_POWER = -0.12  # of the thousands of steps: a longer run takes smaller ones
FINE_TUNING_FACTOR = 0.4  # on the learning rate, for a prior that is already trained
ERROR_OFFSET = 0.005  # under the root of a crop's squared error; it bounds the gradient of an easy crop
COVERAGE, INTERVAL_RADIUS = 0.95, 1.96  # the fraction of the errors within this many standard deviations
INTERVAL_LOSS_WEIGHT = 0.1  # small, so that it hardly changes the norm of the clipped gradient
CHECKPOINT_INTERVAL = 500  # steps
MATRIX_FIELDS = (
    *("analysis", "synthesis", "tails", "state_gains", "guide_context", "pooled_context"),
    *("context_inputs", "context_kernels", "context_evidence", "context_gains"),
)


def train_prior(
    examples: ArrayLike | Sequence[ArrayLike],
    key: Array,
    *,
    ndim: int | None = None,
    channel_axis: int | None = None,
    sigma: ArrayLike | None = None,
    steps: int = 1000,
    stages: int = 3,
    states: int = 16,
    model: str = "tree",
    start: Prior | None = None,
    batch_size: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> Prior:
    """Learn a prior from clean signals, images or volumes, to pass to `denoise` as `prior=`.

    Each step adds fresh white noise to random crops and takes one step of optax's Muon on the denoising
    error. Crops of images and volumes are also flipped and transposed. It runs on the host, not under `jit`.

    Args:
        examples: An array whose first axis is the example, or a list of arrays of any sizes. Each has at
            least 64 samples (signals), 16 x 16 (images) or 8 x 8 x 8 (volumes).
        key: For the initial parameters, the crops and the noise.
        ndim: The number of space axes; by default, all the axes of an example but `channel_axis`.
        channel_axis: The axis of one example that holds its channels. The prior then learns how they are
            related. Examples may differ in their number of channels.
        sigma: The noise level to train for, or a pair `(lowest, highest)`, in the examples' units. By
            default, from a twentieth of their standard deviation up to all of it.
        steps: The number of optimizer steps; more give a better prior.
        stages: How many trees refine the estimate in turn. Time is proportional to it.
        states: The number of states of each tree.
        model: `"tree"`, or `"independent"` for states that ignore their parents.
        start: A prior to train further, such as one from `load_prior`. It fixes `stages` and `states`.
        batch_size: The crops of one step; half as many if they have channels. By default 8 signals,
            4 images or 3 volumes, which suits a CPU.
        checkpoint: A file that receives the state of the run every 500 steps. If it exists, the run resumes
            from it, and gives the result of an uninterrupted run.
        progress: Called with the step number and that step's error, in units of its noise.
    """
    examples = crops.validate_examples(examples, ndim, channel_axis)
    ndim, steps = examples[0].ndim - 1, validation.require_count("steps", steps)
    sizes = validation.require_count("stages", stages), validation.require_count("states", states, 2)
    validation.require_choice("model", model, ("tree", "independent"))
    batch_size = BATCHING[ndim].batch_size if batch_size is None else batch_size
    validation.require_count("batch_size", batch_size)
    noise_range = crops.choose_noise_range(sigma, examples)
    seed = np.asarray(jax.random.bits(key, (4,), jnp.uint32)).tolist()

    side = min(BATCHING[ndim].crop_size, *(min(example.shape[1:]) for example in examples))
    if start is None:
        prior = initialize_prior(np.random.default_rng(seed), ndim, _choose_architecture(ndim, side), *sizes)
        if all(len(example) == 1 for example in examples):  # the guide is never trained
            prior = _zero_field(prior, "guide_gains")
    else:
        prior = _validate_start(start, ndim, side)
    if model == "independent":
        prior = _zero_field(prior, "transition_logits")
    sampler = crops.CropSampler(examples, noise_range, side - side % 2**prior.depth)

    rate = LEARNING_RATE * max(steps / 1000, 1) ** LEARNING_RATE_POWER
    schedule = _Schedule(steps, rate if start is None else rate * FINE_TUNING_FACTOR)
    finished_count, state, run_digest = 0, (prior, _build_optimizer(schedule).init(prior.stages)), ""
    if checkpoint is not None:
        options = seed, schedule, model, batch_size, jax.tree.map(np.shape, prior), sampler.side
        run_digest = _compute_run_digest(
            [*examples, *(leaf[None] for leaf in prior.stages)], noise_range, options
        )
        finished_count, state = checkpoints.load_checkpoint(checkpoint, run_digest, state)
    for step in range(finished_count + 1, steps + 1):
        rng = np.random.default_rng([*seed, step])
        clean = sampler.sample_batch(rng, batch_size)
        clean, noise = _prepare_tiles(rng, prior, clean, rng.standard_normal(clean.shape, np.float32))
        *state, error = _run_training_step(*state, clean, noise, schedule=schedule, has_tree=model == "tree")
        if not np.isfinite(float(error)):
            raise ValueError(f"training overflowed at step {step}: sigma is too small for these examples")
        if checkpoint is not None and (step % CHECKPOINT_INTERVAL == 0 or step in (1, steps)):
            checkpoints.save_checkpoint(checkpoint, run_digest, step, state)
        if progress is not None:
            progress(step, float(error))
    return jax.device_put(state[0])


def _choose_architecture(ndim: int, side: int) -> Architecture:
    """Short examples get fewer levels: a crop must hold at least two trees along each axis."""
    return ARCHITECTURES[ndim]._replace(depth=min(ARCHITECTURES[ndim].depth, side.bit_length() - 2))


def _validate_start(start: object, ndim: int, side: int) -> Prior:
    if not isinstance(start, Prior):
        raise ValueError(f"start must be a Prior (see load_prior), not {type(start).__name__}")
    if start.ndim != ndim:
        raise ValueError(f"start was trained with ndim={start.ndim}, but examples have {ndim} space axes")
    if side < 2 * 2**start.depth:
        raise ValueError(f"start needs examples of {2 * 2**start.depth} samples along each axis, not {side}")
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), start)


def _zero_field(prior: Prior, name: str) -> Prior:
    return replace(prior, stages=prior.stages._replace(**{name: 0 * getattr(prior.stages, name)}))


def _compute_run_digest(examples: list[Any], noise_range: np.ndarray, options: tuple) -> str:
    """A hash that identifies a run. It takes three digits of each level, so rounding hardly matters."""
    levels = [
        f"{level:.3g}" for level in (*noise_range, *(example[0].std(dtype=float) for example in examples))
    ]
    return hashlib.sha256(
        repr(([example.shape for example in examples], levels, options)).encode()
    ).hexdigest()


def _prepare_tiles(rng: np.random.Generator, prior: Prior, *batches: np.ndarray) -> list[np.ndarray]:
    """The batches as periodic tiles, with the edge at which they wrap around at a random position.

    Signals get mirrored margins, as in `denoise`. Those would be a large part of a small image crop.
    """
    if prior.ndim == 1:
        batches = tuple(
            pad_trailing_axes(batch, [(prior.margin, prior.margin)], "symmetric") for batch in batches
        )
    shifts = rng.integers(batches[0].shape[2:])
    return [np.roll(batch, shifts, range(2, batch.ndim)) for batch in batches]


def _build_optimizer(schedule: _Schedule) -> optax.GradientTransformation:
    def build_schedule(peak: float) -> optax.Schedule:
        return lambda step: peak * jnp.minimum((step + 1) / WARMUP_STEP_COUNT, 1 - step / schedule.step_count)

    matrices = dict.fromkeys(MATRIX_FIELDS, optax.contrib.MuonDimensionNumbers(2, 3))
    muon = optax.contrib.muon(
        build_schedule(schedule.peak_rate),
        beta=0.9,
        weight_decay=0.02,
        consistent_rms=0.2,
        adam_learning_rate=build_schedule(schedule.peak_rate / 2),
        adam_b2=0.99,
        muon_weight_dimension_numbers=lambda _: Stages(*map(matrices.get, Stages._fields)),  # pyright: ignore[reportArgumentType]
    )
    return optax.chain(optax.clip_by_global_norm(1), muon)


@compilation.jit
def _run_training_step(
    prior: Prior, opt_state: Any, clean: Array, noise: Array, *, schedule: _Schedule, has_tree: bool
) -> tuple[Prior, Any, Array]:
    def compute_loss(stages: Stages) -> tuple[Array, Array]:
        if not has_tree:  # the rows of the transitions start equal, and this keeps their gradients equal
            rows = stages.transition_logits
            stages = stages._replace(transition_logits=rows.mean(-2, keepdims=True) + jnp.zeros_like(rows))
        mean, variance = apply_prior(replace(prior, stages=stages), clean + noise, unroll=True)
        squares = jnp.square(mean - clean)
        # The root gives crops of low contrast a significant weight.
        error = jnp.sqrt(squares.mean(range(1, clean.ndim)) + ERROR_OFFSET).mean()
        # The quantile loss, on a logarithmic scale so that narrow intervals count as much as wide ones.
        excess = jnp.log(lax.stop_gradient(squares) + 1e-12) - jnp.log(INTERVAL_RADIUS**2 * variance)
        interval_loss = jnp.maximum(COVERAGE * excess, (COVERAGE - 1) * excess).mean()
        return error + INTERVAL_LOSS_WEIGHT * interval_loss, error

    gradient, error = jax.grad(compute_loss, has_aux=True)(prior.stages)
    updates, opt_state = _build_optimizer(schedule).update(gradient, opt_state, prior.stages)
    return replace(prior, stages=optax.apply_updates(prior.stages, updates)), opt_state, error
