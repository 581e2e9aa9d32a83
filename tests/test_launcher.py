import dataclasses
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oscjax import Range, Report
from oscjax.launcher import catalog, devices, flags, folder, grids, history, sweeping
from oscjax.launcher.flags import Flag
from oscjax.launcher.values import from_text, to_text

STUDY = Path(__file__).parent / "study.py"
NUMBERS = st.floats(allow_nan=False, allow_infinity=False)
RANGES = st.tuples(NUMBERS, NUMBERS).map(lambda pair: Range(*sorted(pair)))


@given(st.dictionaries(st.from_regex(r"[a-z]\w{0,5}", fullmatch=True), NUMBERS | RANGES), st.lists(st.integers(0, 99)))
def test_values_survive_a_flag_file(params, widths):
    assert from_text(dict[str, float | Range], to_text(params)) == params
    assert from_text(tuple[int, ...], to_text(tuple(widths))) == tuple(widths)


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        (Range, "5:1", "reversed"),
        (Range, "5", "low:high"),
        (float, "nan", "finite"),
        (int, "2.5", "whole"),
        (Literal["adam", "lbfgs"], "adma", "Did you mean adam"),
        (dict[str, float], "k=1; k=2", "twice"),
    ],
)
def test_a_bad_value_names_its_cause(kind, text, cause):
    with pytest.raises(ValueError, match=cause):
        from_text(kind, text)


def test_a_sweeps_text_has_counts_quotes_and_entries():
    kinds = {"seed": int, "widths": tuple[int, ...], "conditions": str, "params": dict[str, float]}
    known = {name: Flag(kind, None, "", False) for name, kind in kinds.items()}
    grid = grids.parse("""seed=0..2,7; widths="8,8",16; conditions="y(0)=1; y'(0)=0"; params.k=1,2^3""", known)
    assert list(grid.values()) == [[0, 1, 2, 7], [(8, 8), (16,)], ["y(0)=1; y'(0)=0"], [1, 8]]
    assert grids.parse(grids.as_text(grid), known) == grid


def test_help_lists_experiments_and_flags_without_importing_jax(command):
    names = [path.stem for path in (STUDY.parents[1] / "experiments").glob("[a-z]*.py")]
    overview = subprocess.run([*command, "--help"], capture_output=True, text=True, check=True).stdout
    for name in names:
        line = [sys.executable, "-X", "importtime", command[1], name, "--help"]
        done = subprocess.run(line, capture_output=True, text=True, check=True)
        assert name in overview and f"Flags of {name}:\n  --" in done.stdout
        assert " jax\n" not in done.stderr, name


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["oscilator"], "Did you mean oscillator?"),
        (["--gama=0:1"], "Did you mean --gamma?"),
        (["--gamma=0:2"], "imaginary"),
        (["solve"], "--equation is required"),
        (["absent.py"], "no file absent.py"),
        (["--platform=tpu" if "TPU_NAME" not in os.environ else "--platform=gpu"], "JAX finds only"),
        (["--sweep=seed=0,1", "--sweep=steps=1,2"], "Give --sweep once"),
        (["--sweep=seed=0..2000000"], "at most 1,000,000"),
    ],
)
def test_bad_input_exits_2_with_a_plain_message_and_leaves_nothing(launch, args, cause):
    done = launch(*args)
    assert (done.status, cause in done.err, "Traceback" in done.err) == (2, True, False), done.err
    assert not done.workdir.exists()


def test_a_run_folder_repeats_its_run_and_is_never_overwritten(launch):
    first = launch(STUDY, "--width=3", "--label=a b; $HOME")
    assert first.status == 0 and "loss" in first.out, first.err
    record = json.loads((first.workdir / "metrics.json").read_text())
    assert record["versions"]["jax"] and record["device"]["platform"]
    before = {path.name: path.read_bytes() for path in first.workdir.iterdir()}
    again = launch(f"--flagfile={first.workdir / 'flags.txt'}")
    assert (again.workdir / "result.oscjax").read_bytes() == before["result.oscjax"]
    other = launch(STUDY, "--width=5", "--label=a b; $HOME", workdir=first.workdir)
    assert other.status == 2 and "--width=5" in other.err
    assert {path.name: path.read_bytes() for path in first.workdir.iterdir()} == before


def test_a_killed_or_interrupted_run_resumes_to_the_same_weights(launch, tmp_path):
    def ticking(name, **more):
        return {"TICKS": str(tmp_path / name), "IN_TRAINING": "1", **more}

    whole = launch(STUDY, "--epochs=600", env=ticking("whole"))
    killed = launch(STUDY, "--epochs=600", env=ticking("parts", AT="500", SIGNAL="SIGKILL"))
    assert killed.status == -signal.SIGKILL
    stopped = launch(STUDY, "--epochs=600", workdir=killed.workdir, env=ticking("parts", AT="900", SIGNAL="SIGTERM"))
    assert stopped.status == 130 and "To resume" in stopped.err and "Traceback" not in stopped.err, stopped.err
    resumed = launch(STUDY, "--epochs=600", workdir=killed.workdir, env=ticking("last"))
    assert resumed.status == 0 and "resuming" in resumed.err
    assert (tmp_path / "last").stat().st_size < 0.9 * (tmp_path / "whole").stat().st_size
    assert (resumed.workdir / "result.oscjax").read_bytes() == (whole.workdir / "result.oscjax").read_bytes()


def test_a_loss_that_turns_nan_exits_1_with_its_step(launch):
    done = launch(STUDY, "--learning_rate=1e9")
    assert done.status == 1 and "finite at step" in done.err and "Traceback" not in done.err


def test_a_second_live_process_is_refused(launch, tmp_path):
    with folder.claim(tmp_path / "held", "study", "--flags"):
        done = launch(STUDY, workdir=tmp_path / "held")
    assert done.status == 2 and "Another process" in done.err


def test_a_folder_that_cannot_be_made_is_named(launch, tmp_path):
    (tmp_path / "file").write_text("mine")
    done = launch(STUDY, workdir=tmp_path / "file" / "run")
    assert done.status == 2 and "file" in done.err and "Traceback" not in done.err


def test_a_users_files_in_the_folder_are_kept(tmp_path):
    (tmp_path / "table.csv").write_text("mine")
    with folder.claim(tmp_path, "study", "--flags") as held:
        held.write(Report(tables={"table": {"x": [1]}}), {})
    assert (tmp_path / "table.csv").read_text() == "mine"
    assert (tmp_path / "table-1.csv").read_text().split() == ["x", "1"]


def test_the_compilation_cache_is_private_or_unused(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert devices._private_cache().stat().st_mode & 0o077 == 0
    (tmp_path / "oscjax").chmod(0o777)
    assert devices._private_cache() is None
    shutil.rmtree(tmp_path / "oscjax")


@given(st.lists(st.text("a,;'\"=.", min_size=1), min_size=1, max_size=3))
def test_any_swept_text_survives_a_flag_file(labels):
    assert grids.parse(grids.as_text({"label": labels}), {"label": Flag(str, None, "", False)}) == {"label": labels}


def test_a_figure_that_cannot_be_drawn_does_not_cost_the_run(tmp_path, capsys):
    with folder.claim(tmp_path, "study", "--flags") as held:
        assert held.write(Report(figures={"huge": lambda: 10.0**400}), {}) == ["metrics.json", "flags.txt"]
    assert "huge.png could not be drawn" in capsys.readouterr().err and not (tmp_path / "huge.png").exists()


def test_defaults_that_no_flag_can_give_do_not_spoil_the_flag_file():
    @dataclasses.dataclass
    class Settings:
        widths: tuple = (8, 8)
        cap: float = float("inf")
        note: str = " padded "
        rule: object = abs

    known = flags.flags_of(Settings)
    values = flags.with_defaults(known, flags.read(known, ["--widths=4,5"])[0])
    again, _ = flags.read(known, [line for line in flags.as_lines(known, values) if not line.startswith("#")])
    assert Settings(**again) == Settings(widths=(4, 5))


@pytest.mark.parametrize(
    "code",
    [
        "try: signal.raise_signal(signal.SIGTERM)\nexcept BaseException: raise ImportError",
        "weakref.finalize(set(), signal.raise_signal, signal.SIGTERM)\nfor _ in range(500): time.sleep(0.01)",
    ],
)
def test_an_interrupt_that_a_library_disguises_or_drops_still_ends_the_run(launch, tmp_path, code):
    (tmp_path / "slow.py").write_text(f"import signal, time, weakref\n{code}")
    done = launch("slow.py")
    assert (done.status, "Traceback" in done.err) == (130, False)


@pytest.mark.parametrize(("objective", "best"), [("failure", {"seed": 1, "failure": 2.0}), ("absent", None)])
def test_a_sweeps_best_run_needs_a_score_and_no_metric_is_overwritten(tmp_path, objective, best):
    def report(settings, result):
        return Report(metrics={"failure": result}, objective=objective)

    experiment = catalog.Experiment("own", None, "", dict, lambda settings: 3.0 - settings["seed"], report)
    job = sweeping.prepare(experiment, {"seed": Flag(int, 0, "", False)}, {}, {"seed": [0, 1]})
    found = job(history.Journal(tmp_path / "history.csv", tmp_path / "store"))
    assert found.metrics.get("best") == best
    assert found.tables["sweep"]["failure.metric"].tolist() == [3, 2]
