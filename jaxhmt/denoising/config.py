"""From the options of `denoise` and the shape of a signal to the static configuration and the tiling."""

from math import prod
from typing import NamedTuple

from jaxhmt._utils import validation
from jaxhmt.denoising import shipped
from jaxhmt.denoising.prior import Prior
from jaxhmt.denoising.tiling import AxisTiling, has_several_tiles, plan_axis
from jaxhmt.models.emissions.gaussian import Gaussian
from jaxhmt.models.params import MODELS, Params, check_params
from jaxhmt.wavelets.filters import get_filter_bank
from jaxhmt.wavelets.transforms import require_depth


class PatchTreeConfig(NamedTuple):
    width: int
    depth: int
    state_count: int
    channel_count: int = 1  # that one patch spans


class DenoiseConfig(NamedTuple):
    """Everything static in a tile's program. It omits the signal's size, so similar sizes share a program."""

    wavelets: tuple[str, ...]  # a scalar tree is fitted for each; the next four fields describe them
    depth: int
    state_count: int
    model: str
    shift_invariant: bool
    patch_tree: PatchTreeConfig | None  # beside a trained prior, it runs only if a test passes
    margin: int  # samples at each end of each axis of a tile that are only context
    may_have_gaps: bool
    compute_std: bool


class Tilings(NamedTuple):
    """For each axis. The two differ only in the margins of an input of one tile."""

    denoising: tuple[AxisTiling, ...]
    noise_estimation: tuple[AxisTiling, ...]


class _Defaults(NamedTuple):
    wavelets: tuple[str, ...]
    max_depth: int  # the scaling coefficients then keep about a thousandth of the noise
    margin: float  # in steps of the coarsest scalar level
    patch_tree: PatchTreeConfig
    min_patch_tree_side: int  # below it there are too few patches, and mirrored noise looks like a pattern
    min_prior_side: int  # likewise
    max_tile_size: int
    min_overlap: int  # the least margin of a prior's tiles, if there are several


DEFAULTS = {
    1: _Defaults(("haar", "db2", "sym4", "sym8"), 10, 4.0, PatchTreeConfig(32, 5, 16), 4096, 64, 2**16, 144),
    2: _Defaults(("haar", "db2"), 5, 0.5, PatchTreeConfig(6, 3, 24), 16, 16, 1088, 16),
    3: _Defaults(("haar", "db2"), 3, 0.5, PatchTreeConfig(4, 2, 16), 16, 16, 104, 6),
}
DWT_WAVELET = "sym4"  # the default without shift invariance
# A patch spans all the channels of an image that has up to this many, and is then narrower.
MAX_PATCH_CHANNELS, JOINT_PATCH_WIDTH = 4, 4


def build_config(
    shape: tuple[int, ...],
    may_have_gaps: bool,
    *,
    compute_std: bool = False,
    wavelet: str | None = None,
    levels: int | None = None,
    states: int | None = None,
    model: str = "tree",
    shift_invariant: bool = True,
    boundary: str = "reflect",
    prior: str | Prior | Params = "auto",
) -> tuple[DenoiseConfig, Tilings, Prior | Params | None]:
    """The configuration, the tilings and any fixed model, for a `shape` of `(channels, *space)`."""
    channel_count, space = shape[0], shape[1:]
    defaults, ndim = DEFAULTS[len(space)], len(space)
    validation.require_choice("model", model, MODELS)
    validation.require_choice("boundary", boundary, ("reflect", "periodic"))
    if model == "chain" and shift_invariant:
        raise ValueError("model='chain' has no exact mean over shifts, so it needs shift_invariant=False")
    if wavelet is not None:
        get_filter_bank(wavelet)
    if levels is not None:
        require_depth(levels, space)
    if states is not None:
        validation.require_count("states", states, 2)
    allows_patches = wavelet is None and model == "tree" and bool(shift_invariant)
    has_model_options = not allows_patches or (levels, states) != (None, None)
    if isinstance(prior, Params):
        _validate_params(
            prior, ndim, wavelet, has_other_options=(levels, states, model) != (None, None, "tree")
        )
        levels = require_depth(prior.structure.levels, space)
    else:
        _validate_prior(prior, ndim, has_model_options)

    fixed_model, patch_tree, wavelets = None if isinstance(prior, str) else prior, None, ()
    if fixed_model is None and allows_patches and min(space) >= defaults.min_patch_tree_side:
        patch_tree = _choose_patch_tree(space, channel_count, levels, states)
    is_default = fixed_model is None and prior == "auto" and not has_model_options
    if is_default and ndim in shipped.NAMES and min(space) >= defaults.min_prior_side:
        fixed_model = shipped.load_prior(shipped.NAMES[ndim])
    if not isinstance(fixed_model, Prior) and (ndim == 1 or patch_tree is None):
        wavelets = defaults.wavelets if shift_invariant and not wavelet else (wavelet or DWT_WAVELET,)

    # Each model needs a margin, and a tile size that is a multiple of its block size.
    octaves, requirements = min(space).bit_length() - 1, []
    depth = levels or min(max(octaves - 3, min(octaves, 4)), defaults.max_depth)
    if isinstance(fixed_model, Prior):  # a patch tree beside it uses the same tiles
        requirements.append(_get_prior_requirements(fixed_model, space))
    elif patch_tree is not None:
        requirements.append(_get_patch_requirements(patch_tree.width, patch_tree.depth))
    if wavelets:
        is_divisible = not shift_invariant or fixed_model is not None
        requirements.append((int(defaults.margin * 2**depth), 2**depth if is_divisible else 1))

    margin, block_size = map(max, zip(*requirements, strict=True))
    max_size = defaults.max_tile_size if shift_invariant else None
    axes = tuple(plan_axis(n, margin, block_size, max_size, boundary == "periodic", ndim == 1) for n in space)
    noise_axes = axes
    if isinstance(fixed_model, Prior):  # the noise estimators need a self-fitted model's wider margins
        wide_axes = build_config(shape, may_have_gaps, boundary=boundary, prior="fit")[1].denoising
        if not has_several_tiles((*axes, *wide_axes)):
            noise_axes = wide_axes
        elif is_default and has_several_tiles(wide_axes):
            axes = noise_axes = wide_axes
    config = DenoiseConfig(
        wavelets,
        depth,
        states or (3 if shift_invariant else 2),
        model,
        bool(shift_invariant),
        patch_tree,
        margin if all(axis.margin >= margin for axis in axes) else 0,
        may_have_gaps,
        compute_std,
    )
    return config, Tilings(axes, noise_axes), fixed_model


def _validate_prior(prior: object, ndim: int, has_model_options: bool) -> None:
    if not isinstance(prior, Prior):
        if not isinstance(prior, str) or prior not in ("auto", "fit"):
            raise ValueError(
                f"prior must be 'auto', 'fit', a Prior (see load_prior) or Params, not {prior!r}"
            )
    elif prior.ndim != ndim:
        raise ValueError(f"prior was trained with ndim={prior.ndim}, but x has {ndim} space axes")
    elif has_model_options:
        raise ValueError(
            "wavelet, levels, states, model and shift_invariant describe a model fitted to x, so they cannot"
            " be combined with a trained prior"
        )


def _validate_params(params: Params, ndim: int, wavelet: str | None, has_other_options: bool) -> None:
    structure = check_params(params, name="prior").structure
    if wavelet is None:
        raise ValueError("Params do not know their wavelet; pass wavelet= beside prior=")
    if has_other_options:
        raise ValueError("levels, states and model come from the Params in prior=, so they cannot be given")
    if structure.ndim not in (None, ndim):
        raise ValueError(f"prior was fitted with ndim={structure.ndim}, but x has {ndim} space axes")
    is_scalar_gaussian = isinstance(params.emission, Gaussian) and structure.features is None
    if not is_scalar_gaussian or structure.tying != "scale" or structure.scaling is not None:
        raise ValueError(
            "Params in prior= must be scale-tied scalar Gaussians with no model of the scaling coefficients;"
            " for other models, call shrink between dwt and idwt"
        )


def _choose_patch_tree(
    space: tuple[int, ...], channel_count: int, levels: int | None, states: int | None
) -> PatchTreeConfig:
    ndim, tree = len(space), DEFAULTS[len(space)].patch_tree
    patch_count = prod(space) // 2**ndim
    if patch_count <= 2**12:  # too few to estimate that many covariances
        tree = tree._replace(state_count=8 if patch_count > 2**9 else 4)
    if ndim == 2 and channel_count > 1:
        joint_count = channel_count if channel_count <= MAX_PATCH_CHANNELS else 3
        tree = tree._replace(width=JOINT_PATCH_WIDTH, channel_count=joint_count)
    if ndim == 1:  # `levels` and `states` then describe the scalar trees
        return tree
    return tree._replace(depth=levels or tree.depth, state_count=states or tree.state_count)


def _get_prior_requirements(prior: Prior, space: tuple[int, ...]) -> tuple[int, int]:
    """Its margin, or a larger one between tiles, where half of it is a cross-fade; and a tree's side."""
    defaults = DEFAULTS[len(space)]
    is_split = max(space) + 2 * prior.margin > defaults.max_tile_size
    return max(prior.margin, defaults.min_overlap if is_split else 0), 2**prior.depth


def _get_patch_requirements(width: int, depth: int) -> tuple[int, int]:
    """A margin of more than half the coarsest patch, and the side of one tree."""
    return (width + 2) * 2**depth // 4, 2**depth
