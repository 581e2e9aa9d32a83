"""Where a table's times come from: its own columns, a stated step, `rate`, or a question. And the binary formats."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat, wavfile

import oscjax
from experiments import identify

LAYOUTS = Path(__file__).parent / "layouts"
N = np.arange(60)
Y = np.round(np.exp(-0.02 * N) * np.cos(0.4 * N + 0.3), 4)
Z = np.round(np.sin(0.7 * N), 4)


def lines(*columns, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("times") / "table.csv"

    def write_and_read(text, **options):
        path.write_text(text)
        return oscjax.read_table(path, **options)

    return write_and_read


@pytest.mark.parametrize(
    ("name", "options", "choices", "frequency", "decay"),
    [
        ("rigol_without_index.csv", {}, {"signal": "CH2"}, 180, 40),
        ("labview_without_time.lvm", {}, {"signal": "Tip"}, 23, 3),
        ("five_to_a_line.AT2", {}, {}, 2.7, 0.5),
        ("no_time_column.csv", {"rate": 100}, {"signal": "Out"}, 11, 0.8),
        ("sorted_by_signal.xlsx", {}, {"time": 1}, 0.62, 0.08),
        ("pasco_runs_at_two_rates.csv", {}, {"signal": 2}, 0.8, 0.2),
        ("pasco_runs_at_two_rates.csv", {}, {"signal": 4}, 0.8, 0.2),
        ("two_trials.txt", {}, {"signal": 3, "trial": 0}, 1.9, 0.3),
    ],
)
def test_recordings_hold_their_ringdowns(name, options, choices, frequency, decay):
    series = oscjax.read_table(LAYOUTS / name, **options).series(**choices)
    t, y = series.time.values, series.signal.values
    mode = np.exp((2j * np.pi * frequency - decay) * t)
    basis = np.column_stack([mode.real, mode.imag, np.ones_like(t)])
    assert np.std(y - basis @ np.linalg.lstsq(basis, y)[0]) < 0.1 * np.std(y)


@pytest.mark.parametrize(
    ("name", "signal", "question"),
    [
        ("no_time_column.csv", "Out", "--rate"),
        ("sorted_by_signal.xlsx", None, "--time=1 or --time=2"),
        ("two_trials.txt", 3, r"2 trials.*0 \(lines 2:301\).*--trial=0"),
    ],
)
def test_what_a_recording_does_not_say_is_asked(name, signal, question):
    with pytest.raises(ValueError, match=question):
        oscjax.read_table(LAYOUTS / name).series(signal=signal)


@pytest.mark.parametrize(
    "header",
    [
        "Sample rate: 2000",
        "# fs = 2 kHz",
        "# gain=3 dt=5e-4 n=60",
        "Sampling Frequency (kHz),2",
        "Sample Interval,5.0e-04,s",
        "Sampling period,500,us",
        "sample_rate_hz: 2,000",
        "Interval=\t0,5 ms",
        "Heart rate: 60\nSample rate: 2.0kSa/s, Range: 10 V",
        "Recorded at the bench and sampled at 2000 samples per second.",
        "Sample rate,2000,2000\nDelta t,0.0005,0.0005",
        "Model,Sample rate,Gain\nDAQ,2000,3\n",
        '# {"sampling rate": 2000, "mode": 0}',
        "Sample Interval,CH1:0.0005",
        "Sample rate: 0.5 ms\nStart: 10:00:00",
    ],
)
def test_a_header_states_the_step(read, header):
    series = read(f"{header}\na,b\n" + lines(Z, Y)).series(signal="b")
    np.testing.assert_allclose(series.time.values, N / 2000)
    np.testing.assert_array_equal(series.signal.values, Y)
    assert "by the file's" in series.describe()


@pytest.mark.parametrize(
    "header",
    [
        "Flow rate: 20",
        "Frequency: 50 Hz",
        "Interval: 5 mm",
        "Interval: 01:30",
        "dt = 1/256 s",
        "Ts = 25 °C",
        "Sample rate,100,200",
        "Accel sample rate: 100\nGyro sample rate: 200",
    ],
)
def test_any_other_header_leads_to_a_question(read, header):
    text = f"{header}\na,b\n" + lines(Z, Y)
    with pytest.raises(ValueError, match="--rate"):
        read(text).series(signal="b")
    np.testing.assert_allclose(read(text, rate=8).series(signal="b").time.values, N / 8)


@pytest.mark.parametrize("names", ["T,y", "x,y", "Period (s),y", "t1,y"])
def test_a_doubtful_name_makes_no_time_of_a_column_out_of_order(read, names):
    with pytest.raises(ValueError, match="--rate"):
        read(f"{names}\n" + lines(Z, Y)).series()


def test_a_rising_temperature_and_another_runs_times_are_not_taken(read):
    with pytest.raises(ValueError, match="--rate"):
        read("y,Oven (°C)\n" + lines(Y, 90 - 70 * 0.9**N)).series()
    with pytest.raises(ValueError, match="could be the time: 1, 3"):
        read(lines(N / 2, Z, N + Z / 10, Y)).series(signal=4)


@pytest.mark.parametrize(
    "text",
    [
        lines(["Record Length,60,", "Sample Interval,0.25,", *[",,"] * 58], Y),
        "y\n" + lines(Y) + "\nSample rate: 4 Hz\n",
        "HResolution,0.25\nHOffset,0\nVScale,2\n" + lines([""] * 60, Y),
        "".join(f"X0,{n / 4}\nDelta_X,0.25\nSamples,30\n" + lines([""] * 30, Y[n : n + 30]) for n in (0, 30)),
        "  60  .2500  NPTS, DT\n" + lines(*Y.reshape(-1, 5).T, delimiter=" "),
        "dt = 0.25\nACCELERATION IN UNITS OF G\n" + lines(*Y.reshape(-1, 5).T, delimiter=" "),
    ],
    ids=["beside", "below", "over the column", "in segments", "named afterwards", "wrapped below a sentence"],
)
def test_other_places_for_the_step(read, text):
    series = read(text).series()
    assert (series.time.values.tolist(), series.signal.values.tolist()) == ((N / 4).tolist(), Y.tolist())


def test_an_input_to_approximate_need_be_in_no_order(read):
    assert read("a,b\n" + lines(Z, Y)).observations().inputs[0].name == "a"


@pytest.mark.parametrize(("name", "scale"), [("frame", 1), ("x", 0.25), ("stamp", 250)])
def test_a_column_that_keeps_pace_with_the_step_shows_lost_samples(read, name, scale):
    kept = np.delete(N, [20, 21, 40])
    text = f"{name},y\n" + lines(kept * scale, Y[kept])
    for table in (read("rate: 4 Hz\n" + text), read(text, rate=4)):
        for key in (None, name):
            np.testing.assert_allclose(table.series(key).time.values, kept / 4)


@pytest.mark.parametrize(("row", "empty"), [("{}", ""), ("{}", '""'), ("1,{}", ",")])
def test_an_empty_row_is_a_missing_sample(read, row, empty):
    rows = [empty if n == 20 else row.format(y) for n, y in enumerate(Y)]
    assert read("\n".join(rows), rate=1).series().time.values.tolist() == np.delete(N, 20).tolist()
    assert read("\n\n".join(map(row.format, Y)), rate=1).series().time.values.tolist() == N.tolist()


def test_a_step_and_a_column_that_disagree(read):
    table = read("rate: 4 Hz\nx,y\n" + lines(N * 0.1, Y))
    with pytest.raises(ValueError, match="--time=1 or --rate=4"):
        table.series()
    np.testing.assert_allclose(read("rate: 4 Hz\ntime,y\n" + lines(N * 0.1, Y)).series().time.values, N * 0.1)
    coarse = read("time,y\n" + lines(N // 10, Y), rate=10)
    np.testing.assert_allclose(coarse.series().time.values, N / 10)
    with pytest.raises(ValueError, match="either --time or --rate"):
        coarse.series("time")


def test_every_command_gets_the_stated_times(read):
    table = read("dt = 0.5 s\ny\n" + lines(Y))
    for column in (table.time(), table.observations().inputs[0], table.inputs(["t"])[0]):
        np.testing.assert_allclose(column.values, N / 2)


@pytest.mark.parametrize(
    ("names", "order"),
    [
        ("Time,a,Time,b", "tyTY"),
        ("X_Value,a,X_Value,b", "tyTY"),
        ("x1,a,x2,b", "tyTY"),
        ("a,t (s),b,t (s)", "ytYT"),
        ("t1,t2,y1,y2", "tTyY"),
        ("Run 2: Time,Run 1: Time,Run 1: y,Run 2: y", "TtyY"),
    ],
)
def test_a_signal_takes_the_times_of_its_own_run(read, names, order):
    columns = {"t": N / 2, "y": Y, "T": N / 8, "Y": Z}
    table = read(f"{names}\n" + lines(*(columns[key] for key in order)))
    first, second = order.index("y") + 1, order.index("Y") + 1
    np.testing.assert_array_equal(table.series(signal=first).time.values, N / 2)
    np.testing.assert_array_equal(table.series(signal=second).time.values, N / 8)
    with pytest.raises(ValueError, match="different runs"):
        table.channels(None, [first, second])


def test_runs_in_approximate_and_in_doubt(read):
    (time,) = read("Time 1,a,Time 2,b\n" + lines(N / 2, Y, N / 8, Z)).observations(["b"]).inputs
    assert time.name == "Time 2"
    with pytest.raises(ValueError, match="--time"):
        read("t1,t2,a,b\n" + lines(N / 2, N / 8, Y, Z)).series(signal="b")


@pytest.mark.parametrize("names", ["time,T", "time,t", "time,t1"])
def test_a_falling_temperature_is_no_time(read, names):
    np.testing.assert_array_equal(read(f"{names}\n" + lines(N / 2, 90 * 0.9**N)).series().time.values, N / 2)


def test_rows_sorted_by_the_signal_at_uneven_times(read):
    t = np.sort(np.random.default_rng(0).uniform(0, 20, 60))
    y = np.cos(t)
    np.testing.assert_array_equal(read(lines(y, t)).series().time.values, t)
    with pytest.raises(ValueError, match="Say which is the time"):
        read(lines(t[np.argsort(y)], np.sort(y))).series()


HALF = N % 30
TRIALS = {
    "times start again": ("t,y\n" + lines(HALF, Y), "2", N >= 30),
    "newest first": ("t,y\n" + lines(-HALF, Y), "2", N >= 30),
    "named, on one clock": ("Run no.,t,y\n" + lines(N // 30 + 7, N, Y), "8", N >= 30),
    "words": ("who,t,y\n" + lines(np.repeat(["Ann", "Bo"], 30), HALF, Y), "Bo", N >= 30),
    "written once": ("t,y,trial\n" + lines(N, Y, np.where(HALF, "", (N // 30).astype(str))), "1", N >= 30),
    "after a pause": ("mass,t,y\n" + lines(N // 30 + 0.5, N + 100 * (N // 30), Y), "1.5", N >= 30),
    "numbered, no header": (lines(N // 30, N / 2, Y), "1", N >= 30),
    "titles": (f"# Run 4\nt,y\n{lines(N[:30], Y[:30])}\nRun 5\nt,y\n{lines(N[30:], Y[30:])}", "5", N >= 30),
    "sensors take turns": ("t,which,y\n" + lines(N // 2, np.tile(["a", "b"], 30), Y), "b", N % 2 == 1),
}


@pytest.mark.parametrize("layout", TRIALS)
def test_trials_are_told_apart(read, layout):
    text, label, rows = TRIALS[layout]
    table = read(text)
    with pytest.raises(ValueError, match="2 trials.*--trial="):
        table.series()
    np.testing.assert_array_equal(table.series(trial=label).signal.values, Y[rows])
    np.testing.assert_array_equal(table.series(trial="all").signal.values, Y)
    with pytest.raises(ValueError, match="no trial '99'"):
        table.series(trial=99)


@pytest.mark.parametrize(
    "columns",
    [(N, N // 30), (np.where(N == 40, 0, N), 0 * N), (np.roll(N, 30), 0 * N), (N * 37 % 60, 0 * N), (N // 3, N % 2)],
    ids=["a step input", "a glitch", "halves swapped", "shuffled", "coarse stamps"],
)
def test_one_trial_stays_whole(read, columns):
    np.testing.assert_array_equal(read("t,u,y\n" + lines(*columns, Y)).series(signal="y").signal.values, Y)


def test_counted_times_begin_again_in_each_trial(read):
    series = read("trial,y\n" + lines(N // 30, Y), rate=2).series(trial=1)
    assert series.time.values.tolist() == (N[:30] / 2).tolist()


def test_identify_takes_each_unknowns_own_times(read):
    table = read("Time,a,Time,y\n" + lines(N / 2, Z, N / 8, Y))
    chosen = identify.chosen_columns(table, identify.Settings(data=Path(), equation="y' = -k*y"), ("y",))
    np.testing.assert_array_equal(chosen.time.values, N / 8)


@settings(max_examples=30)
@given(st.integers(2, 10), st.integers(200, 260), st.floats(0.02, 2.9), st.sampled_from(["{:14.7E}", "{:.7E},"]))
def test_a_wrapped_series_is_read_whole(read, width, count, angle, form):
    y = np.cos(angle * np.arange(count)) + np.random.default_rng(0).normal(0, 0.01, count)
    rows = ["".join(map(form.format, y[first : first + width])) for first in range(0, count, width)]
    series = read("\n".join([f"NPTS= {count}, DT= .0200 SEC", *rows])).series()
    np.testing.assert_allclose(series.signal.values, y, rtol=1e-7)
    np.testing.assert_allclose(series.time.values, 0.02 * np.arange(count))


def test_wrapping_without_a_header(read):
    y = np.round(np.sin(np.arange(240) / 9), 5)
    text = lines(*y.reshape(-1, 6).T, delimiter=" ")
    with pytest.raises(ValueError, match="one series.*--rate"):
        read(text).series()
    np.testing.assert_array_equal(read(text, rate=1).series().signal.values, y)
    assert len(read(text, wrapped=False).names) == 6
    alike_sensors = lines(*(y + np.random.default_rng(0).normal(0, 0.2, (4, 240))))
    assert len(read(alike_sensors).names) == 4 and len(read(alike_sensors, wrapped=True)) == 960


@pytest.mark.parametrize(
    ("dtype", "scale", "zero"), [("u1", 2**7, 2**7), ("i2", 2**15, 0), ("i4", 2**31, 0), ("f4", 1, 0)]
)
def test_sound(tmp_path, dtype, scale, zero):
    wavfile.write(tmp_path / "a.wav", 8000, (0.9 * np.c_[Z, Y] * scale + zero).astype(dtype))
    series = oscjax.read_table(tmp_path / "a.wav", lines=(11, 60)).series(signal="right")
    np.testing.assert_allclose(series.time.values, N[10:] / 8000)
    np.testing.assert_allclose(series.signal.values, 0.9 * Y[10:], atol=max(1 / scale, 1e-7) if scale > 1 else 1e-7)


@pytest.mark.parametrize(
    ("variables", "options"),
    [
        ({"y": Y, "t": N[:, None] / 4, "gains": [1, 2, 3], "note": "swing"}, {}),
        ({"y": Y, "Fs": 4}, {}),
        ({"log": {"dt": 0.25, "signals": {"values": Y}}}, {}),
        ({"data": np.array([N / 4, Y])}, {}),
        ({"y": Y, "other": Z[:30]}, {"sheet": "y", "rate": 4}),
    ],
)
def test_matlab(tmp_path, variables, options):
    savemat(tmp_path / "a.mat", variables, do_compression=True)
    series = oscjax.read_table(tmp_path / "a.mat", **options).series()
    assert (series.time.values.tolist(), series.signal.values.tolist()) == ((N / 4).tolist(), Y.tolist())


def test_matlab_variables_that_are_complex_or_of_two_lengths(tmp_path):
    savemat(tmp_path / "a.mat", {"z": Y + 1j * Z, "other": Z[:30]})
    with pytest.raises(ValueError, match=r"z \(60\); other \(30\).*--sheet"):
        oscjax.read_table(tmp_path / "a.mat")
    assert oscjax.read_table(tmp_path / "a.mat", sheet="z")["z imag"].tolist() == Z.tolist()


def test_an_old_workbook():
    table = oscjax.read_table(LAYOUTS / "old.xls")
    assert table.time("date").start == "2024-03-19 23:59:58" and table["y"][:2].tolist() == [1.5, -0.25]
    assert table["date"].tolist() == table["elapsed"].tolist() == (N[:12] / 4).tolist()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (Y.tobytes(), "binary format"),
        (b"TDSm" + (1000 * Y).astype("i2").tobytes(), "binary format"),
        (b"RIFF\0\0\0\0WAVEfmt ", "as a WAV file"),
        (b"MATLAB 5.0 MAT-file", "as a MATLAB file"),
        (b"MATLAB 7.3 MAT-file", "-v7"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), "locked or damaged"),
        (b'{\n"t": [\n1,\n2,\n3\n]}', "JSON"),
        (b"<html><table>\n1\n2\n", "HTML"),
    ],
)
def test_other_formats_are_refused(tmp_path, content, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        oscjax.read_table(tmp_path / "file")


def test_an_archive_is_no_workbook(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as archive:
        archive.writestr("content.xml", "<table/>")
    with pytest.raises(ValueError, match="ZIP archive.*Save it as CSV"):
        oscjax.read_table(tmp_path / "a.ods")


@settings(max_examples=30)
@given(st.integers(2, 8), st.floats(0.02, 3), st.sampled_from([0, 0.1, 1]), st.integers(0, 1000))
def test_channels_without_names_are_not_taken_for_one_series(read, width, angle, spread, seed):
    random = np.random.default_rng(seed)
    phases = spread * random.uniform(0, 2 * np.pi, (width, 1))
    channels = np.cos(angle * np.arange(200) + phases) + random.normal(0, 0.02, (width, 200))
    assert len(read(lines(*channels.round(4), delimiter=" ")).names) == width
