"""The predict command, on every kind of result."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import oscjax
from experiments import approximate, predict

SAVED = sorted((Path(__file__).parent / "saved").glob("*.oscjax"))
LINE = oscjax.Polynomial(
    inputs=("a", "b"),
    names=("y",),
    scalar=True,
    domain=np.array([[-1.0, 1.0]] * 2),
    degree=1,
    taylor=False,
    centre=np.zeros(2),
    exponents=np.array([[1, 0], [0, 1]]),
    coefficients=np.array([[1.0], [10.0]]),
)  # a + 10 b


@pytest.fixture
def predicted(tmp_path):
    def run(model, text, **flags):
        oscjax.save(tmp_path / "model.oscjax", model)
        (tmp_path / "points.csv").write_text(text)
        settings = predict.Settings(model=tmp_path / "model.oscjax", data=tmp_path / "points.csv", **flags)
        return predict.report(settings, predict.run(settings))

    return run


def outputs(report, name="y"):
    return report.tables["predictions"][name]


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)
def test_every_saved_kind_gives_what_a_call_gives(predicted, path):
    model = oscjax.load(path)
    if not isinstance(model, oscjax.Result):
        with pytest.raises(ValueError, match="not a result"):
            predicted(model, "x\n1\n")
        return
    bounds = np.array([[0.0, 1.0]] * len(model.inputs)) if model.bounds is None else model.bounds
    points = {name: np.linspace(*ends, 5)[1:4] for name, ends in zip(model.inputs, bounds, strict=True)}
    table = predicted(model, pd.DataFrame(points).iloc[:, ::-1].to_csv(index=False)).tables["predictions"]
    assert list(table) == [*model.inputs, *model.output_names()]
    found = np.column_stack([table[name] for name in model.output_names()])
    np.testing.assert_array_equal(found, model(**points).reshape(3, -1))


def test_every_kind_of_result_is_public_under_its_own_name():
    public = {name: getattr(oscjax, name) for name in dir(oscjax)}
    kinds = [oscjax.Result]
    for kind in kinds:
        kinds += [child for child in kind.__subclasses__() if child.__module__.startswith("oscjax.")]
    kinds = [kind for kind in kinds if not kind.__name__.startswith("_")]
    assert len(kinds) >= 12 and all(public.get(kind.__name__) is kind for kind in kinds)


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("B (m);note;A\n2;x;1\n4;y;3\n", {}),
        ("1 2\n3 4\n", {}),
        ("p,q,r\n2,0,1\n4,0,3\n", {"columns": ("r", "1")}),
    ],
)
def test_columns_go_by_name_by_position_or_as_told(predicted, text, flags):
    np.testing.assert_allclose(outputs(predicted(LINE, text, **flags)), [21, 43])


def test_a_table_without_a_header_can_be_used_again(predicted):
    model = LINE.replace(inputs=("column 2", "column 3"))
    np.testing.assert_allclose(outputs(predicted(model, "0.5 1 2\n0.7 3 4\n")), [21, 43])


def test_a_row_with_a_gap_keeps_its_place(predicted):
    report = predicted(LINE, "a,b\n1,2\n5,\n3,4\n")
    np.testing.assert_allclose(outputs(report), [21, np.nan, 43])
    assert report.metrics == {"rows": 3, "incomplete_rows": 1}


def test_a_batch_of_fits_has_a_column_for_each(predicted):
    t = np.linspace(0, 10, 100)
    rings = oscjax.fit(t, np.cos(np.outer([2, 3], t)), modes=1, damped=False, trend=0)
    report = predicted(rings, "time\n0.5\n1.5\n")
    np.testing.assert_allclose([outputs(report, "y[0]"), outputs(report, "y[1]")], np.cos([[1, 3], [1.5, 4.5]]), 1e-6)


@pytest.mark.parametrize(
    ("model", "text", "message"),
    [
        (LINE, "a,c\n1,2\n", "No column is named 'b'.*--columns"),
        (LINE.replace(inputs=("a", "A")), "a,b\n1,2\n", "matches two inputs"),
        (LINE, "1 2 3\n4 5 6\n", "3 columns for 2 inputs"),
        (LINE, "a,b\n2024-03-19,2\n", "made from numbers"),
        (LINE.replace(inputs=("a (m)", "b")), "a (mm),b\n1,2\n", "different units"),
        (LINE.replace(bounds=LINE.domain), "a,b\n1,2\n", "b = 2 is outside.*--extrapolate"),
        (jax.tree.map(lambda leaf: leaf[None], LINE.replace(bounds=LINE.domain)), "a,b\n0,0\n", "batch"),
        ({"loss": np.ones(2)}, "a,b\n1,2\n", "not a result"),
    ],
)
def test_refusals_say_why(predicted, model, text, message):
    with pytest.raises(ValueError, match=message):
        predicted(model, text)


def test_clock_times_count_from_the_models_origin(predicted, tmp_path):
    days = pd.date_range("2024-03-01", periods=20)
    pd.DataFrame({"date": days, "level": 2.0 * days.day}).to_csv(tmp_path / "days.csv", index=False)
    model = approximate.run(approximate.Settings(data=tmp_path / "days.csv")).by_method["mlp"]
    report = predicted(model, "Date;Time\n15.03.2024;12:00:00\n16.03.2024;06:00:00\n")
    np.testing.assert_allclose(outputs(report, "level"), [31, 32.5], atol=1e-6)


def test_from_a_table_to_predictions_through_the_launcher(launch, tmp_path):
    x = np.linspace(0, 2, 41)
    pd.DataFrame({"x": x, "=cost $": np.exp(x)}).to_csv(tmp_path / "table.csv", index=False, sep=";", decimal=",")
    learnt = launch("approximate", "--data=table.csv", "--target==cost $")
    assert learnt.status == 0 and learnt.metrics["max_error"] < 1e-6 and (learnt.workdir / "approximation.png").exists()
    (tmp_path / "points.csv").write_text("x\n0.123\n2.5\n")
    done = launch("predict", f"--model={learnt.workdir / 'result.oscjax'}", "--data=points.csv", "--extrapolate")
    written = pd.read_csv(done.workdir / "predictions.csv")
    assert list(written) == ["x", "'=cost $"] and written.iloc[0, 1] == pytest.approx(np.exp(0.123), abs=1e-7)


def test_another_input_to_a_driven_equation_is_not_ignored(predicted):
    model = oscjax.load(Path(__file__).parent / "saved/version_3/Identified_driven.oscjax")
    np.testing.assert_allclose(outputs(predicted(model, "t\n1\n2\n")), model(np.array([1.0, 2.0])))
    with pytest.raises(ValueError, match="u of its fit.*--validate"):
        predicted(model, "t,force\n1,0.5\n2,0.7\n")
