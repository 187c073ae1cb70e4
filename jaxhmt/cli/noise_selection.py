"""A given `NoiseModel`, with the leading axes of a file or of a part of it."""

from dataclasses import replace

import numpy as np
lazy import jax

import jaxhmt as hmt
from jaxhmt.cli.formats.data import Data, Samples
lazy from jaxhmt.noise.arguments import broadcast_model


def broadcast_to_data(model: hmt.NoiseModel, data: Data) -> hmt.NoiseModel:
    """`model` with the batch axes of `data`, and then its channels, as the leading axes of every field."""
    for value in (model.spectrum, model.profile):
        if value is not None and (ndim := np.ndim(value) - np.ndim(model.sigma)) != data.ndim:
            raise ValueError(f"its number of space axes is {ndim}, but the input's is {data.ndim}")
    return broadcast_model(model, (*data.batch_shape, *[data.channels] * data.has_channels), data.ndim)


def select_part(
    model: hmt.NoiseModel, data: Data, example_indices: Samples, channel_mask: Samples, samples: slice
) -> hmt.NoiseModel:
    """From a model with the leading axes of `data`, that of some examples, channels and `samples`."""
    rank = len(data.batch_shape)
    model = jax.tree.map(lambda leaf: np.reshape(leaf, (-1, *leaf.shape[rank:]))[example_indices], model)
    if model.profile is not None and data.ndim == 1:
        model = replace(model, profile=model.profile[..., samples])
    if channel_mask.all():
        return model
    if model.mixing is not None:  # each remaining channel keeps its own level and colour
        weights = np.square(model.mixing)
        variances = weights.sum(-1)

        def mix_powers(power: Samples) -> Samples:
            return np.einsum("eck,ek...->ec...", weights / variances[..., None], power)

        spectrum, space = model.spectrum, tuple(range(-data.ndim, 0))
        model = replace(
            model,
            sigma=model.sigma * np.sqrt(variances),
            gain=None if model.gain is None else model.gain * variances,
            spectrum=None if spectrum is None else mix_powers(spectrum / spectrum.mean(space, keepdims=True)),
            profile=None if model.profile is None else np.sqrt(mix_powers(model.profile**2)),
            mixing=None,
        )
    return jax.tree.map(lambda leaf: leaf[:, channel_mask], model)
