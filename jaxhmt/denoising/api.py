"""`denoise`, `signal_posterior` and `estimate_noise_model`."""

from jax import Array
from jaxtyping import ArrayLike, Inexact

from jaxhmt.denoising.execution import run_denoising, run_noise_estimation, run_sampling
from jaxhmt.denoising.posterior import SignalPosterior
from jaxhmt.denoising.prior import Prior
from jaxhmt.models.params import Params
from jaxhmt.noise.model import NoiseModel


def denoise(
    x: ArrayLike,
    sigma: ArrayLike | None = None,
    *,
    ndim: int | None = None,
    channel_axis: int | None = None,
    wavelet: str | None = None,
    levels: int | None = None,
    states: int | None = None,
    model: str = "tree",
    shift_invariant: bool = True,
    boundary: str = "reflect",
    noise: str | NoiseModel = "auto",
    spectrum: ArrayLike | None = None,
    noise_sample: ArrayLike | None = None,
    prior: str | Prior | Params = "auto",
    outliers: str = "keep",
) -> Inexact[Array, "*shape"]:
    """Remove the noise from a signal, image or volume of any size, and fill its gaps.

    By default a shipped prior of hidden Markov trees gives the estimate, and where it is likely to gain, a
    tree that is fitted to `x` joins it. The paper's estimator (section 5.1) is
    `wavelet=..., levels=7, states=2, shift_invariant=False, boundary="periodic"`; its model takes five EM
    passes, with the small state held at the noise's variance.

    With `sigma`, a `Prior` or `Params`, and no gaps, nothing is fitted, and the derivatives in `x`, `sigma`
    and `prior` are exact. Otherwise gradients treat whatever was fitted inside as constant: the models (in
    units of the noise), their weights, the estimated noise, and the initial values in gaps. Infinity in `x`,
    or a channel that is all NaN, is an error; under tracing, the result for that signal is all NaN.

    Args:
        x: `(*batch, *space)`. NaN marks a missing sample. Integers are not rescaled, and the result
            is in the same units. The real and imaginary parts of complex data are two channels.
        sigma: The noise's standard deviation in those units: one number, one for each signal and channel,
            or one for each sample. For complex data it is that of one part. By default it is estimated.
        ndim: How many trailing axes are space (1, 2 or 3); by default all but `channel_axis`.
        channel_axis: An axis of colours or sensors, which are denoised jointly.
        wavelet: Fit a scalar tree on this one wavelet, instead of using the shipped prior.
        levels: Fit scalar trees of this depth; for an image or a volume, a patch tree.
        states: The number of states of those trees; at least 2.
        model: `"tree"`, `"independent"`, or without shift invariance, `"chain"`.
        shift_invariant: If False, use one scalar model on one decimated grid (of sym4, by default).
        boundary: `"reflect"`, or `"periodic"` if the signal wraps around.
        noise: A `NoiseModel`, or how to estimate one. `"auto"` is what `sigma`, `spectrum` or `noise_sample`
            describes; given none of them, it decides from the evidence, and keeps what may be signal. The
            others assert that the noise is `"white"`; `"coloured"`; `"varying"` along the signal; or
            `"poisson"`, with a variance that rises with the signal, as for counts with any gain and offset.
        spectrum: The power of coloured noise, in any units, at evenly spaced frequencies as `numpy.fft.rfftn`
            orders them: for a signal, from zero to the Nyquist frequency. Its length is free.
        noise_sample: A recording of coloured noise alone, in the units of `x`, with its space axes (of any
            size) and channels.
        prior: `"auto"` is a shipped prior, unless one of the five options from `wavelet` on selects a model
            to fit to `x`; so does `"fit"`. A `Prior` from `load_prior` or `train_prior` is used by itself.
            So are `Params` of the clean coefficients of `wavelet`, in white noise.
        outliers: `"remove"` treats isolated impulses, such as cosmic rays and hot pixels, as missing samples.

    Returns:
        An array shaped as `x`. With x64 off, NumPy float64 or 32- and 64-bit integers give NumPy float64.

    Example:
        >>> clean = 20 * pywt.data.demo_signal("Doppler", 1024)
        >>> noisy = clean + np.random.default_rng(0).normal(size=1024)
        >>> bool(np.mean((hmt.denoise(noisy) - clean) ** 2) < 0.15)  # the input's error is 1
        True
    """
    return run_denoising(**locals(), needs_noise=False, needs_std=False).mean


def signal_posterior(
    x: ArrayLike,
    sigma: ArrayLike | None = None,
    *,
    ndim: int | None = None,
    channel_axis: int | None = None,
    wavelet: str | None = None,
    levels: int | None = None,
    states: int | None = None,
    model: str = "tree",
    shift_invariant: bool = True,
    boundary: str = "reflect",
    noise: str | NoiseModel = "auto",
    spectrum: ArrayLike | None = None,
    noise_sample: ArrayLike | None = None,
    prior: str | Prior | Params = "auto",
    outliers: str = "keep",
) -> SignalPosterior:
    """`denoise`, with an error bar for each sample, the noise model and a status. The arguments are the same.

    About 95% of the clean samples lie within `mean ± 1.96 * std`. The bars are wider at edges and in gaps,
    and have no gradient. A signal or channel that is mostly gaps needs at least 16 known samples.
    """
    return run_denoising(**locals(), needs_noise=True, needs_std=True)


def sample_signals(
    key: Array,
    x: ArrayLike,
    sigma: ArrayLike | None = None,
    *,
    sample_count: int,
    ndim: int | None = None,
    channel_axis: int | None = None,
    wavelet: str = "sym4",
    levels: int | None = None,
    states: int = 3,
    boundary: str = "reflect",
    noise: str | NoiseModel = "auto",
) -> Inexact[Array, "samples *shape"]:
    """Draws of the clean signal, for an interval on any quantity that depends on several samples.

    They are exact draws from the posterior of a scalar tree that is fitted to `x`, so their mean is usually
    less accurate than `denoise`. The other arguments are those of `denoise`, but `x` must have no gaps.

    Returns:
        An array of shape `(sample_count, *x.shape)`.

    Example:
        >>> noisy = np.repeat([0.0, 9.0], 128) + np.random.default_rng(0).normal(size=256)
        >>> areas = hmt.sample_signals(jax.random.key(0), noisy, sample_count=200)[:, 100:200].sum(1)
        >>> bool(np.quantile(areas, 0.025) < 9 * 72 < np.quantile(areas, 0.975))
        True
    """
    return run_sampling(**locals())


def estimate_noise_model(
    x: ArrayLike, *, ndim: int | None = None, channel_axis: int | None = None, kind: str = "auto"
) -> NoiseModel:
    """The noise of `x`, as `denoise` estimates it, to inspect, save, or pass as `noise=` for other data.

    A large input is denoised in tiles, each with a model of its own. The result is then that of the tile with
    the median level; its `profile` holds the level of any tile that differs by more than half. It has no
    gradient. On concrete input, a field that would have no effect is None. Complex data have two channels,
    the real and the imaginary part, for each of their own.

    Args:
        x: As for `denoise`, and so are `ndim` and `channel_axis`.
        kind: One of the strings of `denoise`'s `noise`, or `"noise_only"` if `x` holds no signal.

    Example:
        >>> rates = 5 + 100 * pywt.data.demo_signal("Bumps", 4096)
        >>> noise = hmt.estimate_noise_model(8.0 * np.random.default_rng(0).poisson(rates))
        >>> bool(6 < noise.gain < 10)
        True
    """
    return run_noise_estimation(x, ndim, channel_axis, kind)
