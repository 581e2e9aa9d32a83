"""The commands `fit` and `sine_fit`."""

from pathlib import Path

import numpy as np
import pytest

import oscjax
from experiments import fit, sine_fit

EXPORTS = Path(__file__).parent / "exports"


def test_the_command_reports_and_writes(launch):
    done = launch("fit", f"--data={EXPORTS / 'newest_first_with_gaps.csv'}")
    assert done.status == 0 and "±" in done.out and "skipped" in done.out and "Signal:" in done.out
    assert done.metrics["frequency"] == pytest.approx([1.7], abs=0.002) and done.metrics["skipped_rows"] > 0
    assert {"fit.png", "fit.csv", "modes.csv"} < {path.name for path in done.workdir.iterdir()}
    assert oscjax.load(done.workdir / "result.oscjax").decay == pytest.approx([0.35], abs=0.01)


def test_clock_times_keep_their_origin_and_flags_reach_the_fit():
    settings = fit.Settings(data=EXPORTS / "timestamps.csv", damped=False, modes=1, window=oscjax.Range(1, 4))
    result = fit.run(settings)
    assert result.ring.origins[0] == result.series.time.origin and result.ring.decay[0] == 0
    assert result.ring.samples < 130 and "per second" in fit.report(settings, result).summary


def write_table(path, **columns):
    np.savetxt(path, np.column_stack(list(columns.values())), delimiter=",", header=",".join(columns), comments="")
    return path


T = np.arange(300) / 50
MODE = np.exp((2j * np.pi * 3.1 - 0.4) * T)
NOISE = np.random.default_rng(0).normal(0, 0.01, (3, 300))


def test_several_signals_share_their_modes(tmp_path):
    ay = np.where(T == 1, np.nan, -0.5 * MODE.real + NOISE[1])
    data = write_table(tmp_path / "a.csv", ax=MODE.real + NOISE[0], ay=ay, az=NOISE[2])
    settings = fit.Settings(data=data, signal="ax, ay", rate=50)
    result = fit.run(settings)
    report = fit.report(settings, result)
    assert result.ring.frequency == pytest.approx([3.1], abs=0.002) and result.ring.sensors == ("ax", "ay")
    assert result.ring.shapes[0] == pytest.approx([1, -0.5], abs=0.01)
    assert "'ax', 'ay'" in report.summary and " Hz" in report.summary and len(report.tables["fit"]()["time"]) == 300


def test_two_columns_make_complex_samples(tmp_path):
    data = write_table(tmp_path / "a.csv", t=T, I=MODE.real + NOISE[0], Q=-MODE.imag + NOISE[1])
    settings = fit.Settings(data=data, signal="I", imaginary="Q")
    metrics = fit.report(settings, fit.run(settings)).metrics
    assert metrics["frequency"] == pytest.approx([-3.1], abs=0.002) and not any(map(np.iscomplexobj, metrics.values()))
    for flags in ({"imaginary": "Q"}, {"signal": "I", "imaginary": "Q,t"}, {"signal": "I", "imaginary": "I"}):
        with pytest.raises(ValueError, match="--signal"):
            fit.run(fit.Settings(data=data, **flags))


def test_a_mode_that_changes_with_its_amplitude_gets_a_backbone(tmp_path):
    amplitude = abs(MODE)
    softening = amplitude * np.cos(2 * np.pi * (3.1 * T - 0.3 * (1 - amplitude**2) / 0.8))
    settings = fit.Settings(data=write_table(tmp_path / "a.csv", t=T, y=softening + NOISE[0]))
    report = fit.report(settings, fit.run(settings))
    backbone = report.tables["backbone"]()
    assert backbone["frequency"] == pytest.approx(3.1 - 0.3 * backbone["amplitude"] ** 2, abs=0.02)
    assert report.figures["backbone"]().axes


def test_the_published_study():
    settings = sine_fit.Settings(methods=("lm", "trf", "dogbox", "oscjax"), draws=20)
    rows = sine_fit.run(settings).rows
    assert rows["oscjax"]["omega"] == pytest.approx(3, abs=0.05) and rows["oscjax"]["right"] == 1
    assert all(rows[name]["test_mse"] > 10 > 4 > rows["oscjax"]["test_mse"] for name in ("lm", "trf", "dogbox"))


@pytest.mark.parametrize("form", ["cosine", "sine"])
def test_the_searches_keep_to_their_ranges(form):
    pytest.importorskip("optuna")
    ranges = {"omega_range": oscjax.Range(2.5, 3.5), "phase_range": oscjax.Range(1, 3)}
    settings = sine_fit.Settings(form=form, methods=("tpe", "hobit", "oscjax"), trials=60, draws=1, **ranges)
    study = sine_fit.run(settings)
    assert 2.5 <= study.rows["tpe"]["omega"] <= 3.5
    for name in ("hobit", "oscjax"):
        np.testing.assert_allclose(list(study.rows[name].values())[:4], sine_fit.TRUTH, rtol=0.15)
    assert len(sine_fit.report(settings, study).figures["sine_fit"]().axes) == 2


@pytest.mark.parametrize("change", [{"methods": ("newton",)}, {"draws": 0}, {"omega_range": oscjax.Range(3, 1)}])
def test_bad_settings(change):
    with pytest.raises(ValueError, match="--|choices"):
        sine_fit.Settings(**change)
