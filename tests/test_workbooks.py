"""Times and formulas in Excel workbooks."""

import datetime
import re
import zipfile

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH

import oscjax

DAY = 86400
EPOCHS = pytest.mark.parametrize("epoch", [WINDOWS_EPOCH, MAC_EPOCH], ids=["1900", "1904"])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("workbooks") / "book.xlsx"


def write(path, rows, time_format=None, epoch=WINDOWS_EPOCH):
    book = openpyxl.Workbook()
    book.epoch = epoch
    for row in rows:
        book.active.append(row)
    if time_format:
        for cell in book.active["A"]:
            cell.number_format = time_format
    book.save(path)
    return path


def times(path, serials, time_format, epoch=WINDOWS_EPOCH):
    rows = [["time", "y"], *([float(serial), 0.5] for serial in serials)]
    return oscjax.read_table(write(path, rows, time_format, epoch)).time()


def store_results(path, results):
    """Puts a result beside each formula in turn, as a program that calculates them would. Text is stored as such."""
    results = iter(results)

    def with_result(cell):
        result = next(results)
        kind = ' t="str"' if isinstance(result, str) else ""
        return f"<c {cell[1]}{kind}>{cell[2]}<v>{result}</v></c>"

    with zipfile.ZipFile(path) as book:
        parts = {name: book.read(name).decode() for name in book.namelist()}
    with zipfile.ZipFile(path, "w") as book:
        for name, xml in parts.items():
            book.writestr(name, re.sub(r"<c ([^>]*)>(<f>[^<]*</f>)<v ?(?:/>|></v>)</c>", with_result, xml))
    return path


@EPOCHS
def test_dated_times_keep_steps_below_a_millisecond(path, epoch):
    start = datetime.datetime(2024, 3, 19, 23, 59, 59)
    seconds = 0.999 + 0.00025 * np.arange(12)
    column = times(path, (start - epoch) / datetime.timedelta(days=1) + seconds / DAY, "yyyy-mm-dd hh:mm:ss", epoch)
    assert column.start == str(start)
    np.testing.assert_allclose(column.values, seconds, rtol=0, atol=1e-12)


@settings(max_examples=10)
@given(st.floats(1e-6, 1), st.sampled_from(["mm:ss.000", "[h]:mm:ss", "h:mm:ss AM/PM"]))
def test_times_alone_keep_nanoseconds(path, step, time_format):
    seconds = step * np.arange(12)
    np.testing.assert_allclose(times(path, (50_000 + seconds) / DAY, time_format).values, seconds, rtol=0, atol=1e-9)


def test_a_serial_that_was_written_with_fifteen_digits_gives_whole_seconds(path):
    serials = [float(f"{45370 + second / DAY:.15g}") for second in range(12)]
    assert times(path, serials, "dd.mm.yyyy hh:mm").values.tolist() == list(range(12))


@EPOCHS
@pytest.mark.parametrize("time_format", ["h:mm:ss", "[h]:mm:ss", 'd "days" hh:mm', "[$-F400]h:mm:ss\\ AM/PM"])
@pytest.mark.parametrize(("first_hour", "step"), [(20, 1), (0, 200), (-5, 7)])
def test_durations_pass_a_day(path, epoch, time_format, first_hour, step):
    hours = step * np.arange(12)
    column = times(path, (first_hour + hours) / 24, time_format, epoch)
    assert column.values.tolist() == (3600 * hours).tolist() and column.origin == 3600 * first_hour


def test_dates_around_1900_are_dates(path):
    dates = [datetime.date(1899, 11, 1), datetime.date(1899, 12, 1), *(datetime.date(1900, n, 1) for n in range(1, 9))]
    column = oscjax.read_table(write(path, [["date", "y"], *([date, 0.5] for date in dates)])).time()
    assert column.start == "1899-11-01 00:00:00"
    assert column.values.tolist() == [(date - dates[0]).total_seconds() for date in dates]


CALCULATED_TABLES = {
    "signal": [["t", "y"], *([n, f"=A{n + 2}^2"] for n in range(9))],
    "time": [["t", "y"], *(["=ROW() - 2", n**2] for n in range(9))],
    "both": [["t", "y"], *(["=ROW() - 2", f"=A{n + 2}^2"] for n in range(9))],
    "after the first row": [["t", "y"], [0, 0], *([f"=A{n + 1} + 1", f"=A{n + 2}^2"] for n in range(1, 9))],
}


@pytest.mark.parametrize("which", CALCULATED_TABLES)
def test_formulas_need_their_results(path, which):
    rows = CALCULATED_TABLES[which]
    results = [n ** (column + 1) for n, row in enumerate(rows[1:]) for column in (0, 1) if isinstance(row[column], str)]
    with pytest.raises(ValueError, match="formulas whose results are not stored.*save it"):
        oscjax.read_table(write(path, rows)).series()
    with pytest.raises(ValueError, match="formulas whose results are not stored"):
        oscjax.read_table(store_results(write(path, rows), [0] * len(results))).series()
    series = oscjax.read_table(store_results(write(path, rows), results)).series()
    assert series.time.values.tolist() == list(range(9)) and series.signal.values.tolist() == [n**2 for n in range(9)]


def test_a_result_of_no_text_is_a_missing_value(path):
    results = [0, 1, "", 9, 16, 25, 36, 49, 64]
    assert oscjax.read_table(store_results(write(path, CALCULATED_TABLES["signal"]), results)).series().skipped == 1


def test_formulas_that_are_not_needed_do_no_harm(path):
    data = [[n / 2, n**2] for n in range(9)]
    data[1] += [None, "mean", "=AVERAGE(B2:B10)"]
    with_notes = [["t", "y"], *data, ["Total", "=SUM(B2:B10)"]]
    assert len(oscjax.read_table(write(path, with_notes)).series().time.values) == 9
    derived = [["t", "y", "double", "half"], *([n / 2, n**2, "=2*B2", "=B2/2"] for n in range(9))]
    assert len(oscjax.read_table(write(path, derived)).series(signal="y").time.values) == 9
