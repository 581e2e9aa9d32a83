"""The table reader, on files whose numbers are known."""

import datetime
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oscjax

EXPORTS = sorted(path for path in (Path(__file__).parent / "exports").iterdir() if path.suffix)
T = np.arange(12) * 0.25
Y = np.array([1.5, -0.25, 2.75, 0.125, -1.5, 3.25, 0.5, -2.125, 1.75, 0.375, -0.625, 2.5])
START = datetime.datetime(2024, 3, 19, 23, 59, 58)


def rows(pattern, comma=False):
    """A line for each sample, from a pattern in t, y, the row's number n and the clock time c."""
    lines = [
        pattern.format(t=t, y=y, n=n, c=START + datetime.timedelta(seconds=t))
        for n, (t, y) in enumerate(zip(T, Y, strict=True))
    ]
    text = "\n".join(lines) + "\n"
    return text.replace(".", ",") if comma else text


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, codec="utf-8", **options):
        (tmp_path / "table.csv").write_bytes(text.encode(codec))
        return oscjax.read_table(tmp_path / "table.csv", **options)

    return write_and_read


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.name)
def test_every_export_holds_the_ringdown(path):
    series = oscjax.read_table(path).series()
    t, y = series.time.values, series.signal.values
    truth = 0.4 + np.where(t >= 0, 1.5 * np.exp(-0.35 * t) * np.cos(2 * np.pi * 1.7 * t + 0.6), 0)
    assert len(t) >= 227 and t.max() == pytest.approx(5.975, abs=1e-12)
    assert np.abs(y - truth).max() < 0.08


LAYOUTS = {
    "savetxt": "# t y\n" + rows("{t:.18e} {y:.18e}"),
    "commented header": "# made today\n# t,y\n" + rows("{t},{y}"),
    "spaces and decimal commas": "t y\n" + rows("{t} {y}", comma=True),
    "tabs and decimal commas": "t\ty\n" + rows("{t}\t{y}", comma=True),
    "quoted decimal commas": "t,y\n" + rows('"{t}"|"{y}"', comma=True).replace("|", ","),
    "notes with commas": "t;a;b;c;y\n" + rows("{t};x, 1;b;c;{y}", comma=True),
    "notes with numbers": "t,y,note\n" + rows("{t},{y},run 123456789 of 123456789 ok"),
    "ditto marks": "t,y,note\n" + rows('{t},{y},"'),
    "line breaks in quotes": '"t\n(s)",y,note\n' + rows('{t},{y},"two\nlines"'),
    "markdown": "| t | y |\n|---|--:|\n" + rows("| {t} | {y} |"),
    "pandas index": ",t,y\n" + rows("{n},{t},{y}"),
    "pandas without names": ",0,1\n" + rows("{n},{t},{y}"),
    "counter without names": rows("{n} {t} {y}"),
    "signal first": rows("{y},{t}"),
    "temperature named T": "T,t\n" + rows("{y},{t}"),
    "constant column": "trial,t,y\n" + rows("7,{t},{y}"),
    "numbers in the preamble": "Points\n12\n2024-03-19\ngain,2\nt,y\n" + rows("{t},{y}"),
    "settings and no header": "rate,4\ncount,12\n" + rows("{t},{y}"),
    "padded title": "Pendulum,\n,\n" + rows("{t},{y}"),
    "statistics below": "t,y\n" + rows("{t},{y}") + "\nMean,0.7\nMax,3.25\nEnd of file\n",
    "labelled total": "note,t,y\n" + rows(",{t},{y}") + "Total,16.5,8.25\n",
    "repeated header": "t,y\n" + rows("{t},{y}").replace("\n1.5,", "\nt,y\n1.5,"),
    "comment between rows": "t,y\n" + rows("{t},{y}").replace("\n1.5,", "\n# 1.4,99\n\n1.5,"),
    "comments after rows": rows("{t},{y} # fine"),
    "units in cells": "t,y\n" + rows("{t} s,{y} V"),
    "mixed prefixes": "t,y\n" + rows("{t}s,{y}").replace("0.25s,", "250ms,").replace("0.5s,", "500000us,"),
    "fortran": rows("{t:.5E} {y:.5E}").replace("E", "D"),
    "typographic minus": "t,y\n" + rows("{t},{y}").replace("-", "−"),
    "logger": "TOA5,station,CR1000\nTIMESTAMP,RECORD,y\nTS,RN,degC\n,,Avg\n" + rows('"{c:%F %T.%f}",{n},{y}'),
    "iso with a zone": "time,y\n" + rows("{c:%FT%T.%f}+05:30,{y}"),
    "times alone": "time,y\n" + rows("{c:%T.%f},{y}"),
    "minutes and seconds": "time,y\n" + rows("{c:%M:%S.%f},{y}"),
    "twelve-hour clock": "Date,Time,y\n" + rows("{c:%m/%d/%Y},{c:%I:%M:%S.%f %p},{y}"),
    "twelve-hour clock, spaces": "time y\n" + rows("{c:%m/%d/%Y %I:%M:%S.%f %p} {y}"),
    "time before date": "Time;Date;y\n" + rows("{c:%T.%f};{c:%d-%b-%y};{y}", comma=True),
    "digits and a time": "date,time,y\n" + rows("{c:%Y%m%d},{c:%T.%f},{y}"),
    "ctime": "when,y\n" + rows("{c:%a %b %d %T.%f %Y},{y}"),
    "long dates": "when,y\n" + rows('"{c:%B %d, %Y %T.%f}",{y}'),
    "durations": "elapsed,y\n" + rows("0 days 00:00:0{t},{y}"),
    "calendar columns": "year,month,day,hour,minute,second,y\n" + rows("{c:%Y,%m,%d,%H,%M,%S.%f},{y}"),
    "coarse stamp and fine time": "stamp,t,y\n" + rows("{c:%F %T},{t},{y}"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_give_the_same_series(read, layout):
    series = read(LAYOUTS[layout]).series()
    np.testing.assert_allclose(series.time.values, T, rtol=0, atol=1e-12)
    np.testing.assert_array_equal(series.signal.values, Y)
    assert series.skipped == 0


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("Time (s)  Level (m)\n", ("Time (s)", "Level (m)")),
        ("Elapsed time    Water level\n", ("Elapsed time", "Water level")),
        ("t y\n--- ---\n[s] [m]\n", ("t (s)", "y (m)")),
        ("Data: t y\n", ("t", "y")),
        ("%o\n", ("column 1", "column 2")),
    ],
)
def test_names_over_spaced_columns(read, header, names):
    assert read(header + rows("{t} {y}")).names == names


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("count", [1, 40])
def test_encodings(read, codec, count):
    assert read("t;Höhe (°)\n" + rows("{t};{y}") * count, codec).names == ("t", "Höhe (°)")


def test_other_code_pages_keep_their_numbers_and_can_be_named(read):
    text = "Время;Угол\n" + rows("{t};{y}")
    np.testing.assert_array_equal(read(text, "cp1251")[2], Y)
    assert read(text, "cp1251", encoding="cp1251").names == ("Время", "Угол")


@pytest.mark.parametrize("mark", ["", "NaN", "n/a", "#DIV/0!", "-", "inf", "OVER", "about 3", "<0.1", "12k"])
@pytest.mark.parametrize("row", [0, 5, 11])
def test_bad_cells_are_skipped_and_counted(read, mark, row):
    series = read("t,y\n" + rows("{t},{y}").replace(f"{T[row]},{Y[row]}\n", f"{T[row]},{mark}\n")).series()
    np.testing.assert_array_equal(series.signal.values, np.delete(Y, row))
    assert series.skipped == 1 and "11 rows used, 1 skipped" in series.describe()


@pytest.mark.parametrize("delimiter", ",\t ")
@pytest.mark.parametrize("fault", ["", "\n", "# a note\n", "7,\n", "7,inf\n"])
def test_long_tables_read_like_short_ones(read, delimiter, fault):
    body = rows("{t},{y}") * 500
    table = read(f"t,y\n{body}{fault}{body}".replace(",", delimiter))
    np.testing.assert_array_equal(table.series(trial="all").signal.values, np.tile(Y, 1000))
    assert table.names == ("t", "y") and table.lines[[0, -1]].tolist() == [2, 12_001 + bool(fault)]


def test_a_short_spaced_row_is_not_shifted(read):
    series = read("t a b\n" + rows("{t} {y} 9").replace("0.5 2.75 9", "0.5      9")).series(signal="a")
    assert series.skipped == 1 and 9 not in series.signal.values


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.234,5", "987,25", "2.000"], [1234.5, 987.25, 2000]),
        (["1,234.5", "987.25", "2,000"], [1234.5, 987.25, 2000]),
        (["1\u202f234,5", "1'000", "(3)", "4-"], [1234.5, 1000, -3, -4]),
        (["1,234,567", "2,000"], [1234567, 2000]),
        (["1.234", "2.345"], [1.234, 2.345]),
    ],
)
def test_separators(read, cells, values):
    assert read("n;y\n" + "".join(f"{n};{cell}\n" for n, cell in enumerate(cells)))["y"].tolist() == values


@pytest.mark.parametrize(
    ("text", "flag", "options", "key", "values"),
    [
        ("t;y\n1;1,234\n2;2,345\n", "--decimal", {"decimal": "comma"}, "y", [1.234, 2.345]),
        ("t;y\n1;987\n2;2.345\n", "--decimal", {"decimal": "comma"}, "y", [987, 2345]),
        ("t,y\n01/02/2024,1\n02/02/2024,2\n", "--dayfirst", {"dayfirst": True}, "t", [0, 86400]),
        ("t,y\n01/02/2024,1\n02/02/2024,2\n", "--nodayfirst", {"dayfirst": False}, "t", [0, 31 * 86400]),
        ("t,y\n00:00,1\n00:30,2\n", "--clock", {"clock": "m:s"}, "t", [0, 30]),
        ("t,y\n1,2\n3,4\nt,z\n5,6\n7,8\n", "--lines", {"lines": (4, 6)}, "z", [6, 8]),
    ],
)
def test_ambiguities_name_the_flag_that_settles_them(read, text, flag, options, key, values):
    with pytest.raises(ValueError, match=flag):
        read(text).series()
    assert read(text, **options)[key].tolist() == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("t,y\n", "no rows of numbers"),
        ("t,y\n1,\n2,\n", "no column of values"),
        ("t,a,b\n" + rows("{t},{y},{y}"), r"'a' \(2\), 'b' \(3\).*--signal"),
        ("a,b,c\n" + rows("{y},{y},{y}"), "--time"),
        ("t,y\n1,998.5\n2,999.5\n3,1,000.5\n4,997.5\n", "Line 4 has 3 cells"),
        ("t,y\n" + rows("{t:.2f},{y:.3f}", comma=True), "quotes"),
        ("t,y\n" + "".join(f"24-03-{day},1\n" for day in range(10, 30)), "year"),
        ("t,y\n13/01/2024,1\n01/14/2024,2\n", "one order"),
        ("t,y\n" + rows("{t},{y} m") + rows("{t},{y} ft"), "line 14"),
        ("\x1f\x8b", "gzip"),
        ("PK\x03\x04 and no more", "workbook"),
    ],
)
def test_bad_tables_say_why(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text, "latin-1").series()


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["2024-10-27T02:30+02:00", "2024-10-27T02:30+01:00"], [0, 3600]),
        (["2024-10-27 02:30 CEST", "2024-10-27 02:30 CET"], [0, 3600]),
        (["00:00:01", "00:00:00", "23:59:59"], [2, 1, 0]),
        (["22:00", "23:00", "00:00", "01:00"], [0, 3600, 7200, 10800]),
        (["12:58:00", "12:59:00", "1:00:00"], [0, 60, 120]),
        (["23:00:00", "25:00:00"], [0, 7200]),
        (["10:00:00:250", "10:00:01:500"], [0.25, 1.5]),
        (["2024-01-01 00:00:00.000000001", "2024-01-01 00:00:00.000000003"], [1e-9, 3e-9]),
        (["01.02.2024", "02.02.2024"], [0, 86400]),
        (["202312", "202401"], [0, 31 * 86400]),
        (["Feb 2024", "Mar 2024"], [0, 29 * 86400]),
        (["20240228230000", "20240301000001"], [0, 90001]),
    ],
)
def test_clock_times(read, cells, seconds):
    assert read("date,y\n" + "".join(f"{cell},1\n" for cell in cells)).time().values.tolist() == seconds


def test_times_count_from_another_tables_origin(read):
    origin = read("t,y\n2024-03-19 23:59:57.5,1\n").time().origin
    assert origin == datetime.datetime(2024, 3, 19, 23, 59, 57, tzinfo=datetime.UTC).timestamp()
    assert read("t\n20.03.2024 00:00:02\n").time().since(origin).tolist() == [5]
    assert read("t\n00:00:02\n").time().since(86397).tolist() == [5]
    with pytest.raises(ValueError, match="need dates"):
        read("t\n00:00:02\n").time().since(origin)
    with pytest.raises(ValueError, match="dayfirst"):
        read("t\n04/05/2024\n").time().since(origin)


def test_a_spreadsheets_counts_of_days(read):
    joined = read("Date,Time,y\n45370,23:00:00,1\n45373,01:00:00,2\n").time()
    assert (joined.start, joined.values.tolist()) == ("2024-03-19 23:00:00", [0, 50 * 3600])
    alone = read("Date,y\n45370.5,1\n45373,2\n").series()
    assert alone.time.values.tolist() == [45370.5, 45373] and "in days" in alone.describe()
    with pytest.raises(ValueError, match="Format it as dates"):
        alone.time.since(joined.origin)


def test_observations_leave_out_counters_words_and_error_bars(read):
    table = read("id,who,t,gain,y,y error\n" + rows("{n},Ann,{t},{y},{y},0.{n}1").replace(",0.5,2.75,", ",0.5,,"))
    found = table.observations(["y"])
    assert [column.name for column in found.inputs] == ["t", "gain"] and found.unused == ("id", "who", "y error")
    assert found.skipped == 1 and found.targets[0].values.tolist() == np.delete(Y, 2).tolist()
    with pytest.raises(ValueError, match="--target"):
        table.observations()


def test_columns_by_name_or_number(read):
    table = read("Zeit t / s,Angle (rad),Angle error,note\n" + rows("{t},{y},0.1,fine"))
    assert [table.find(key) for key in ("t", "angle", "Angle [rad]", 3, "3", "column 4")] == [0, 1, 1, 2, 2, 3]
    assert table.series().sigma.name == "Angle error" and table.series(sigma="none").sigma is None
    for key, message in [("angel", r"Did you mean Angle \(rad\)"), (5, "from 1 to 4"), ("note", "no numbers")]:
        with pytest.raises(ValueError, match=message):
            table.column(key)


def test_one_column_counts_its_rows(read):
    series = read("angle\n" + rows("{y:.2f}", comma=True) + "1,05\n").series()
    assert series.time.values.tolist() == list(range(13)) and series.signal.values[[0, -1]].tolist() == [1.5, 1.05]


def test_workbooks(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    book.active.append(["Read me", 2024])
    sheet = book.create_sheet("Run 1")
    for row in [["Pendulum"], [], [None, "Time", "y", "Note"]]:
        sheet.append(row)
    for t, y in zip(T, Y, strict=True):
        sheet.append([None, START + datetime.timedelta(seconds=t), y])
    book.save(path)
    series = oscjax.read_table(path).series()
    assert (series.time.values.tolist(), series.signal.values.tolist()) == (T.tolist(), Y.tolist())
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(ValueError, match="Run 1, Run 1 Copy.*--sheet"):
        oscjax.read_table(path)
    assert len(oscjax.read_table(path, sheet="run 1")) == len(oscjax.read_table(path, sheet=3)) == 12


def test_arrays(tmp_path):
    t, path = np.arange(40.0) / 4, tmp_path / "array.npy"
    stamps = np.datetime64("2024-01-01") + (t * 1000).astype("timedelta64[ms]")
    for array in (np.c_[t, np.cos(t)], np.array([t, np.cos(t)]), np.rec.fromarrays([np.cos(t), stamps], names="y,t")):
        np.save(path, array)
        series = oscjax.read_table(path).series()
        assert (series.time.values.tolist(), series.signal.values.tolist()) == (t.tolist(), np.cos(t).tolist())
    for array in (np.array([{"code": 1}]), np.ones((2, 2, 2))):
        np.save(path, array)
        with pytest.raises(ValueError, match="array.npy"):
            oscjax.read_table(path)


def test_a_series_in_each_row(read):
    t = np.arange(40) / 4
    assert read(f"t,{','.join(map(str, t))}\ny,{','.join(map(str, -t))}\n")["y"].tolist() == (-t).tolist()


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=20),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), (" ", "."), (" ", ",")]),
)
def test_floats_come_back_exactly(tmp_path_factory, values, marks):
    path = tmp_path_factory.getbasetemp() / "floats.txt"
    lines = [f"{n / 2}{marks[0]}{value!r}".replace(".", marks[1]) for n, value in enumerate(values)]
    path.write_text("\n".join([f"t{marks[0]}y", *lines]))
    assert oscjax.read_table(path)["y"].tolist() == values


@given(st.text('0123456789,;.:-/ \t\n\n"#etyPM', max_size=80))
def test_any_text_is_read_or_refused(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    path.write_text(text)
    try:
        series = oscjax.read_table(path).series()
    except ValueError as error:
        assert str(error).endswith(".")
    else:
        assert np.isfinite(series.signal.values).all() and np.isfinite(series.time.values).all()


@pytest.mark.parametrize(
    ("name", "signal", "used", "skipped", "last"),
    [
        ("ENSO.dat", None, 168, 0, (168, 14.8)),
        ("co2.csv", None, 2225, 59, (15981 * 86400, 371.5)),
        ("sunspots.csv", None, 309, 0, (2008, 2.9)),
        ("LINEAR_11375941.csv", None, 280, 0, (54612.28191, 15.768)),
        ("hudson-bay-lynx-hare.csv", "hare", 21, 0, (1920, 24.7)),
        ("real_pend_h_1.txt", 3, 556, 0, (99.5, 0.7359335947958569)),
    ],
)
def test_measured_data(shared, name, signal, used, skipped, last):
    series = oscjax.read_table(shared / "data" / name).series(signal=signal)
    assert (len(series.time.values), series.skipped) == (used, skipped)
    assert (series.time.values[-1], series.signal.values[-1]) == last


def test_the_reader_imports_no_jax():
    code = f"import sys, oscjax; oscjax.read_table({str(EXPORTS[0])!r}).series(); print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=EXPORTS[0].parents[2], text=True) == "False\n"


@pytest.mark.parametrize("end", [",", ""])
def test_numbered_rows_are_timed_by_an_oscilloscopes_header(tmp_path, end):
    rows = "".join(f"{n},{n % 3 - 0.5}{end}\n" for n in range(20))
    (tmp_path / "scope.csv").write_text(f"X,CH1,Start,Increment{end}\nSequence,Volt,-1.0e-04,2.0e-06\n{rows}")
    series = oscjax.read_table(tmp_path / "scope.csv").series()
    np.testing.assert_allclose(series.time.values, -1e-4 + 2e-6 * np.arange(20))
    np.testing.assert_array_equal(series.signal.values, np.arange(20) % 3 - 0.5)
