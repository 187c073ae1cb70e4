import jax
import numpy as np
import pytest

import jaxhmt as hmt
from tests.cases import randn
from tests.denoising.cases import make_ar_noise

KEY = jax.random.key(0)
PEAK = 12 * np.exp(-(((np.arange(512) - 200) / 15) ** 2))


@pytest.mark.parametrize("pole", [0, 0.8])
def test_spread_of_a_peaks_area_matches_its_error(pole):
    spectrum = 1 / abs(1 - pole * np.exp(1j * np.linspace(0, np.pi, 65))) ** 2
    noisy = PEAK + make_ar_noise(48, 512, pole=pole)
    noise = hmt.NoiseModel(1.0, spectrum=spectrum)
    areas = hmt.sample_signals(KEY, noisy, sample_count=100, ndim=1, noise=noise)[..., 150:250].sum(-1)
    scores = (areas.mean(0) - PEAK[150:250].sum()) / areas.std(0)
    assert 0.7 < np.sqrt(np.mean(scores**2)) < 1.4


def test_draws_have_the_layout_and_units_of_the_input_and_depend_on_the_key():
    clean = 1e6 + np.stack([PEAK, 0.01j * PEAK], -1)
    noisy = clean + (randn(512, 2) + 1j * randn(512, 2, seed=1)) * [1, 0.01]
    draws, same, other = (
        hmt.sample_signals(key, noisy, [1, 0.01], sample_count=20, channel_axis=1, levels=4)
        for key in (KEY, KEY, jax.random.key(1))
    )
    assert (draws.shape, draws.dtype) == ((20, 512, 2), np.complex128)
    assert (np.sqrt(np.mean(abs(draws.mean(0) - clean) ** 2, 0)) < [0.6, 0.006]).all()
    assert np.array_equal(draws, same)
    assert not np.allclose(draws - 1e6, other - 1e6)


def test_gaps_are_an_error_and_make_a_traced_signal_nan():
    rows = np.float32(PEAK + randn(2, 512))[:, :64]
    rows[1, 5] = np.nan
    with pytest.raises(ValueError, match="cannot draw missing samples"):
        hmt.sample_signals(KEY, rows[1], sample_count=2)
    draws = jax.vmap(lambda x: hmt.sample_signals(KEY, x, 1.0, sample_count=2))(rows)
    assert np.isfinite(draws[0]).all()
    assert np.isnan(draws[1]).all()
