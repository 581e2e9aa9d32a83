"""`fit_resonance` and its command."""

from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.optimize import curve_fit

import oscjax
from experiments import fit_resonance as command
from experiments import predict

F = np.linspace(4.99e9, 5.01e9, 301)
WIDE = np.linspace(1, 200, 500)


def line(f=F, frequency=5.001e9, quality=3000):
    return 1 / (1 + 2j * quality * (f / frequency - 1))


def oscillator(frequency, quality, f=WIDE):
    return 1 / (1 - (f / frequency) ** 2 + 1j * f / frequency / quality)


def cable(delay, f=F):
    return np.exp(-2j * np.pi * f * delay)


def decibels(h):
    return 20 * np.log10(abs(h))


def noisy(h, size, seed=0):
    noise = np.random.default_rng(seed).normal(size=(2, *h.shape))
    return h + size * (noise[0] + 1j * noise[1] if np.iscomplexobj(h) else noise[0])


def assert_within_errors(found, frequency=(5.001e9,), quality=(3000,)):
    assert found.modes == len(frequency)
    assert (abs(found.frequency - frequency) < 4 * found.stderr.frequency).all()
    assert (abs(found.quality - quality) < 4 * found.stderr.quality).all()
    assert (found.stderr.quality < 0.05 * found.quality).all()


NOTCH = 1 - 0.7 * np.exp(0.4j) * line()


@pytest.mark.parametrize("seed", range(9))
def test_an_exact_sweep_is_reproduced_on_every_scale(seed):
    random = np.random.default_rng(seed)
    centre = 10 ** random.uniform(-3, 10)
    quality = 10 ** random.uniform(2, 5)
    f = centre * (1 + random.uniform(-8, 5, 150) / quality)
    h = 10 ** random.uniform(-4, 0) * (seed % 2 - random.uniform(0.5, 0.9) * line(f, centre, quality))
    h = [h * cable(quality / centre, f), abs(h), decibels(h)][seed % 3]
    found = oscjax.fit_resonance(f, h)
    assert found.frequency == pytest.approx([centre], rel=1e-9) and found.quality == pytest.approx([quality], rel=1e-6)
    assert found.dip.tolist() == [bool(seed % 2)]
    np.testing.assert_allclose(found(f), h, rtol=1e-6)


@pytest.mark.parametrize(
    ("h", "scale"),
    [
        (noisy(NOTCH * cable(2e-7) * (1 + 1e-8 * (F - 5e9)), 0.01), "complex"),
        (noisy(NOTCH, 0.01).conj(), "complex"),
        (noisy((1 - 1.98 * line()) * cable(5e-7), 0.02), "complex"),
        (abs(noisy(NOTCH, 0.01)), "linear"),
        (abs(noisy(1 - line(), 0.01)), "linear"),
        (noisy(abs(line()) + 0.3, 0.005), "linear"),
        (decibels(noisy(line(), 0.01)) - 30, "db"),
        (noisy(decibels(line()), 0.3) + 40, "db"),
        (noisy(abs(line()) ** 2 + 0.1, 0.01), "power"),
    ],
    ids=["slope", "conjugate", "all_pass", "fano", "critical", "raised", "decibels", "positive_decibels", "power"],
)
def test_one_resonance_in_noise(h, scale):
    found = oscjax.fit_resonance(F, h)
    assert_within_errors(found)
    assert found.scale == scale
    assert np.std(h - found(F)) == pytest.approx(found.noise * (2 if scale == "complex" else 1) ** 0.5, rel=0.05)


def test_values_errors_and_band_are_those_of_least_squares():
    def curve(f, frequency, quality, height):
        return height * abs(line(f, frequency * 1e9, quality))

    h = noisy(2 * abs(line()), 0.02)
    values, covariance = curve_fit(curve, F, h, [5.001, 3000, 2], method="trf", jac="3-point", diff_step=1e-8)
    found = oscjax.fit_resonance(F, h, noise="white", background=False, scale="linear")
    errors = np.sqrt(covariance.diagonal())
    for name, unit, value, error in zip(
        ("frequency", "quality", "amplitude"), (1e9, 1, 1), values, errors, strict=True
    ):
        assert getattr(found, name) / unit == pytest.approx([value], abs=0.01 * error)
        assert getattr(found.stderr, name) / unit == pytest.approx([error], rel=0.05)
    gradient = np.array([0, 1 / values[2], -values[1] / values[2] ** 2])
    assert found.derive("quality/amplitude")[1] == pytest.approx([np.sqrt(gradient @ covariance @ gradient)], rel=0.05)
    low, high = found.band(found.frequency)
    assert high - low == pytest.approx([2 * 1.968 * errors[2]], rel=0.05)


def test_a_delay_and_several_dips():
    frequencies, qualities = [4.994e9, 5e9, 5.006e9], [8000, 4000, 12000]
    h = 1 - np.array([0.5, 0.8, 0.4j]) @ [line(F, *pair) for pair in zip(frequencies, qualities, strict=True)]
    found = oscjax.fit_resonance(F, noisy(h * cable(3e-7), 0.01))
    assert_within_errors(found, frequencies, qualities)
    assert found.delay == pytest.approx(3e-7, abs=4 * found.stderr.delay)
    assert_within_errors(oscjax.fit_resonance(F, decibels(noisy(h, 0.005))), frequencies, qualities)


def test_sensors_on_a_structure_give_its_undamped_frequencies_and_shapes():
    shapes = np.array([[1, 0.6, -0.8], [0.5, -1, 0.3]])
    h = noisy(shapes.T @ [oscillator(30, 4), oscillator(110, 20)], np.array([[0.01], [0.03], [0.1]]))
    found = oscjax.fit_resonance(WIDE, h + noisy(0j * WIDE, 0.1, seed=1))
    assert_within_errors(found, [30, 110], [4, 20])
    assert found.line == "displacement" and found.shared_noise
    np.testing.assert_allclose(found.shapes / found.shapes[:, :1], shapes / shapes[:, :1], atol=0.03)
    assert_within_errors(oscjax.fit_resonance(WIDE, abs(h)), [30, 110], [4, 20])


@pytest.mark.parametrize("read", [np.asarray, decibels], ids=["complex", "decibels"])
def test_a_standing_wave_is_no_resonance(read):
    exact = NOTCH * (1 + 0.03 * cable(2e-7))
    found = oscjax.fit_resonance(F, read(noisy(exact, 0.005)))
    assert_within_errors(found)
    assert found.ripples.shape == (1, 3) and np.std(found(F) - read(exact)) < 0.4 * found.noise


def test_the_skewed_peak_of_a_nonlinear_resonator_is_one_resonance():
    detuning = np.linspace(-10, 10, 201)
    power = 1 / (1 + detuning**2)
    f = 100 * (1 + (detuning + power) / 1000)  # The frequency rises with the power, by half a linewidth at most.
    found = oscjax.fit_resonance(f, noisy(np.sqrt(power), 0.003), scale="linear")
    assert found.structured and found.frequency == pytest.approx([100.05], abs=0.06)
    assert found.quality == pytest.approx([500], rel=0.3)


def test_a_gaussian_dip_is_one_resonance():
    found = oscjax.fit_resonance(F, noisy(1 - 0.5 * 2 ** -((6000 * (F / 5.001e9 - 1)) ** 2), 0.01), scale="power")
    assert_within_errors(found)
    assert found.line == "gaussian"


def test_glitches_and_stand_ins_are_no_resonances():
    h = abs(noisy(NOTCH, 0.01))
    h[[20, 50, 250, 260]] = 1.5, -999, 0, np.nan
    found = oscjax.fit_resonance(F, h)
    assert_within_errors(found)
    assert found.faults == 3


@pytest.mark.parametrize(
    ("h", "cause"),
    [
        (noisy(0j * F, 1), "nothing stands out"),
        (decibels(noisy(0j * F, 1)), "nothing stands out"),
        (noisy(cable(3e-7), 0.01), "nothing stands out"),
        (noisy(1 + 1e-8 * (F - 5e9), 0.01), "nothing stands out"),
        (np.ones(len(F)), "nothing stands out"),
        (noisy(line(F, 5.013e9, 1000), 0.002), "outside"),
    ],
    ids=["noise", "noise_in_decibels", "cable", "slope", "constant", "outside"],
)
def test_a_sweep_without_a_resonance_is_refused(h, cause):
    with pytest.raises(oscjax.ConvergenceError, match=cause) as caught:
        oscjax.fit_resonance(F, h)
    assert not caught.value.result.converged and "No resonances" in caught.value.result.summary()


def test_the_options_are_obeyed():
    h = noisy(NOTCH - 0.5 * line(F, 4.994e9, 8000), 0.01)
    assert oscjax.fit_resonance(F, h, frequency_range=(None, 4.997e9)).frequency == pytest.approx([4.994e9], rel=1e-5)
    found = oscjax.fit_resonance(F, h, modes=1, background=2, delay=True, sigma=0.01)
    assert found.modes == 1 and found.background.shape == (3,) and found.stderr.delay > 0
    assert "times the error bars" in found.summary()
    assert oscjax.fit_resonance(F, h * cable(1e-9), delay=False, background=0, throw=False).delay == 0


@pytest.mark.parametrize(
    ("h", "options", "message"),
    [
        (np.ones((301, 2)), {}, "transpose"),
        (NOTCH, {"scale": "db"}, "does not apply"),
        (abs(NOTCH), {"delay": True}, "does not apply"),
        (decibels(NOTCH), {"scale": "linear"}, "no magnitudes"),
        (NOTCH, {"delay": 5e-8}, "True, False or None"),
        (NOTCH, {"modes": 0}, "from 1"),
        (NOTCH, {"sigma": [1, 2]}, "broadcast"),
        (NOTCH, {"frequency_range": (1, 2)}, "the sweep runs from"),
    ],
)
def test_bad_input_is_refused(h, options, message):
    with pytest.raises(ValueError, match=message):
        oscjax.fit_resonance(F, h, **options)


def test_a_saved_file_still_opens_and_traces():
    found = oscjax.load(Path(__file__).parent / "saved/version_3/Resonance.oscjax")
    np.testing.assert_allclose(found(WIDE), oscillator(50, 8), rtol=1e-6)
    np.testing.assert_allclose(jax.jit(lambda result, f: result(f))(found, WIDE), found(WIDE), rtol=1e-4)
    assert found.quality == pytest.approx([8])


def written(folder, header, *columns):
    np.savetxt(folder / "sweep.csv", np.transpose(columns), delimiter=",", header=header, comments="")
    return folder / "sweep.csv"


H = noisy(0.1 * NOTCH * cable(5e-8), 0.001)
POLAR = (decibels(H), np.angle(H, deg=True))
SHALLOW = noisy(1 - 0.08 * line(), 0.0005)


@pytest.mark.parametrize(
    ("header", "columns", "flags", "scale"),
    [
        ("freq_hz,re,im", (F, H.real, H.imag), {}, "complex"),
        ("f,X (V),Y (V)", (F, H.real, H.imag), {}, "complex"),
        ("f,amp,phase", (F, abs(H), np.angle(H)), {}, "complex"),
        ("f,amp,phase", (F, abs(SHALLOW), np.angle(SHALLOW, deg=True)), {}, "complex"),
        ("f,Amplitude (deg),Phase (deg)", (F, abs(H), np.angle(H, deg=True)), {}, "complex"),
        ("f,X (V),Y (V),R (V),Theta (deg)", (F, H.real, H.imag, abs(H), np.angle(H, deg=True)), {}, "complex"),
        ("f,dBS11,angS11,dBS21,angS21", (F, *POLAR[::-1], *POLAR), {"signal": ("dBS21",)}, "complex"),
        ("f,amp,phase", (F, abs(H), np.angle(H)), {"phase": ("none",)}, "linear"),
        ("index,f,S21dB,err", (np.arange(301), F, decibels(H), 0.1 + F * 1e-12), {}, "db"),
        ("", (F, H.real, H.imag), {"signal": ("2",), "imaginary": ("3",)}, "complex"),
        ("f,a,b", (F, abs(H), noisy(abs(NOTCH), 0.01, 1)), {"signal": ("a", "b")}, "linear"),
    ],
)
def test_the_command_reads_the_usual_layouts(tmp_path, header, columns, flags, scale):
    found = command.run(command.Settings(data=written(tmp_path, header, *columns), **flags)).found
    assert_within_errors(found)
    assert found.scale == scale


def test_the_command_asks_where_the_columns_are_unclear(tmp_path):
    with pytest.raises(ValueError, match="--signal"):
        command.run(command.Settings(data=written(tmp_path, "", F, H.real, H.imag)))
    with pytest.raises(ValueError, match="--frequency"):
        command.run(command.Settings(data=written(tmp_path, "a,b", H.real, H.imag)))


def test_sweeps_that_differ_are_not_merged(tmp_path):
    f = np.r_[F, F[::-1]]
    repeated = written(tmp_path, "f,h", f, noisy(abs(line(f)), 0.01))
    assert command.run(command.Settings(data=repeated)).found.samples == len(f)
    shifted = written(tmp_path, "f,h", f, noisy(abs(line(f + np.repeat([2e6, 0], len(F)))), 0.01))
    with pytest.raises(ValueError, match="2 sweeps that differ"):
        command.run(command.Settings(data=shifted))
    assert_within_errors(command.run(command.Settings(data=shifted, trial=2)).found)


def test_the_command_writes_a_result_that_predicts(launch, tmp_path):
    data = written(tmp_path, "Frequency (GHz),S21 (dB),Phase (deg)", F / 1e9, decibels(H), np.angle(H, deg=True))
    done = launch("fit_resonance", f"--data={data}")
    assert done.status == 0 and "GHz, Q " in done.out, done.err
    assert done.metrics["quality"] == pytest.approx([3000], rel=0.03)
    assert {"fit.png", "fit.csv", "modes.csv"} <= {file.name for file in done.workdir.iterdir()}
    columns = predict.run(predict.Settings(model=done.workdir / "result.oscjax", data=data)).columns
    np.testing.assert_allclose(columns["S21 (dB)_imag"], H.imag, atol=0.005)
