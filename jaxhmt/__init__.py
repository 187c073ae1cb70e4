"""Wavelet-domain hidden Markov models (Crouse, Nowak and Baraniuk, 1998) in JAX."""


class _AllModules:
    def __contains__(self, module: str) -> bool:
        return True


# Python 3.15 loads each name on first use, so `jaxhmt --help` does not wait for JAX.
__lazy_modules__ = _AllModules()

import jaxhmt.inference as inference
from jaxhmt.denoising.api import denoise, estimate_noise_model, sample_signals, signal_posterior
from jaxhmt.denoising.posterior import SignalPosterior
from jaxhmt.denoising.prior import Prior
from jaxhmt.denoising.shipped import load_prior
from jaxhmt.denoising.training.api import train_prior
from jaxhmt.fitting.constraints import ConjugatePrior
from jaxhmt.fitting.em import em_step, fit
from jaxhmt.fitting.gradient import fit_gradient
from jaxhmt.fitting.loop import FitResult, Status, best_fit
from jaxhmt.fitting.streaming import fit_online, fit_stream
from jaxhmt.fitting.unconstrained import Unconstrained, from_unconstrained, to_unconstrained
from jaxhmt.inference import Path, Posterior
from jaxhmt.inverse.deconvolution import deconvolve
from jaxhmt.inverse.reconstruction import reconstruct
from jaxhmt.models.comparison import (
    DivergenceEstimate,
    bic,
    estimate_kl_divergence,
    held_out_score,
    kl_bound,
    parameter_count,
)
from jaxhmt.models.emissions.circular_gaussian import CircularGaussian
from jaxhmt.models.emissions.family import register_emission
from jaxhmt.models.emissions.gaussian import Gaussian
from jaxhmt.models.emissions.student_t import StudentT
from jaxhmt.models.emissions.vector_gaussian import VectorGaussian
from jaxhmt.models.initialization import init
from jaxhmt.models.params import Params, Scaling, Structure, tree_params
from jaxhmt.models.queries import (
    Prediction,
    log_likelihood,
    posterior,
    predict,
    shrink,
    state_probabilities,
    viterbi,
)
from jaxhmt.models.sampling import Sample, sample, sample_posterior
from jaxhmt.noise.level import estimate_noise
from jaxhmt.noise.model import NoiseModel
from jaxhmt.recognition.classification import (
    Classifier,
    class_log_probabilities,
    classify,
    fit_classifier,
)
from jaxhmt.recognition.detection import (
    Detector,
    anomaly_map,
    detect,
    detection_scores,
    detection_threshold,
    fit_detector,
)
from jaxhmt.recognition.features import FeatureModel, extract_features, fit_features
from jaxhmt.recognition.fine_tuning import fine_tune
from jaxhmt.recognition.segmentation import Segmenter, fit_segmenter, segment, segment_log_probabilities
from jaxhmt.storage import ModelFileError, load, load_notes, save
from jaxhmt.wavelets.dual_tree import dtcwt, idtcwt
from jaxhmt.wavelets.pyramid import Pyramid
from jaxhmt.wavelets.pywt_conversion import from_wavedecn, to_wavedecn
from jaxhmt.wavelets.transforms import dwt, idwt, iswt, swt

__all__ = [
    "CircularGaussian",
    "Classifier",
    "ConjugatePrior",
    "Detector",
    "DivergenceEstimate",
    "FeatureModel",
    "FitResult",
    "Gaussian",
    "ModelFileError",
    "NoiseModel",
    "Params",
    "Path",
    "Posterior",
    "Prediction",
    "Prior",
    "Pyramid",
    "Sample",
    "Scaling",
    "Segmenter",
    "SignalPosterior",
    "Status",
    "Structure",
    "StudentT",
    "Unconstrained",
    "VectorGaussian",
    "anomaly_map",
    "best_fit",
    "bic",
    "class_log_probabilities",
    "classify",
    "deconvolve",
    "denoise",
    "detect",
    "detection_scores",
    "detection_threshold",
    "dtcwt",
    "dwt",
    "em_step",
    "estimate_kl_divergence",
    "estimate_noise",
    "estimate_noise_model",
    "extract_features",
    "fine_tune",
    "fit",
    "fit_classifier",
    "fit_detector",
    "fit_features",
    "fit_gradient",
    "fit_online",
    "fit_segmenter",
    "fit_stream",
    "from_unconstrained",
    "from_wavedecn",
    "held_out_score",
    "idtcwt",
    "idwt",
    "inference",
    "init",
    "iswt",
    "kl_bound",
    "load",
    "load_notes",
    "load_prior",
    "log_likelihood",
    "parameter_count",
    "posterior",
    "predict",
    "reconstruct",
    "register_emission",
    "sample",
    "sample_posterior",
    "sample_signals",
    "save",
    "segment",
    "segment_log_probabilities",
    "shrink",
    "signal_posterior",
    "state_probabilities",
    "swt",
    "to_unconstrained",
    "to_wavedecn",
    "train_prior",
    "tree_params",
    "viterbi",
]
