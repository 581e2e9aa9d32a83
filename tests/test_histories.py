"""history.csv, TensorBoard events, checkpoints within a chunk, and `compare`."""

import os
import signal
import socket
import struct
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboardX.proto.event_pb2 import Event

import oscjax
from oscjax.core.progress import in_runs
from oscjax.launcher import compare, history, text_tables
from tests import stepping

STEPPING = Path(stepping.__file__)
ONE_DEVICE = {"JAX_NUM_CPU_DEVICES": "1"}


def killed_at(stage, rate, name="SIGKILL"):
    return {"AT": str(stage), "RATE": str(rate), "SIGNAL": name}


def check_history(workdir, runs):
    table = pd.read_csv(workdir / "history.csv")
    assert table["training"].tolist() == (["decay"] * 6 + ["decay-2"] * 6) * runs
    np.testing.assert_allclose(table["loss"], table.get("rate", 0.5) ** table["step"], rtol=1e-12)
    return table


def scalars_in(folder):
    """TensorBoard's records: a length, a checksum, an event and another checksum."""
    found = []
    for path in folder.glob("events.*"):
        data = path.read_bytes()
        while data:
            (length,) = struct.unpack("<Q", data[:8])
            event = Event.FromString(data[12 : 12 + length])
            found += [(value.tag, event.step, value.simple_value) for value in event.summary.value]
            data = data[16 + length :]
    return found


def test_a_run_writes_its_history_as_it_goes_and_each_event_once_across_a_resume(launch):
    killed = launch(STEPPING, "--tensorboard", env=killed_at(4, 0.5))
    assert killed.status == -signal.SIGKILL
    assert pd.read_csv(killed.workdir / "history.csv")["loss"].tolist() == [0.5, 0.25, 0.125]
    resumed = launch(STEPPING, "--tensorboard", workdir=killed.workdir)
    assert resumed.status == 0 and "decay: resuming" in resumed.err, resumed.err
    check_history(resumed.workdir, 1)
    expected = [(f"{name}/loss", step, 0.5**step) for name in ("decay", "decay-2") for step in range(1, 7)]
    assert scalars_in(resumed.workdir / "tensorboard") == expected


def test_a_vmapped_sweep_resumes_within_a_chunk_with_every_history_and_the_users_network(launch):
    rates = np.arange(1, 41) / 64  # Two chunks of 20. The best run is in the first, and the kill in the second.
    args = (STEPPING, f"--sweep=rate={','.join(map(str, rates))}", "--platform=cpu", "--saved")
    killed = launch(*args, env=ONE_DEVICE | killed_at(4, rates[25]))
    assert killed.status == -signal.SIGKILL
    assert len(pd.read_csv(killed.workdir / "history.csv")) == 20 * 12 + 20 * 3
    (killed.workdir / "oscjax-checkpoints" / "others").write_text('["dam')

    resumed = launch(*args, workdir=killed.workdir, env=ONE_DEVICE)
    assert resumed.status == 0 and "starts again" not in resumed.err, resumed.err
    assert "20 at a time: resuming at 50%" in resumed.err and "decay: resuming at 67%" in resumed.err
    (resumed.workdir / "history-1.csv").replace(resumed.workdir / "history.csv")  # The first might have been a user's.
    assert check_history(resumed.workdir, 40)["rate"].tolist() == np.repeat(rates, 12).tolist()
    assert oscjax.load(resumed.workdir / "result.oscjax", network=stepping.line().network).scale == rates[0]


def test_hosts_with_different_numbers_of_devices_stop_on_sigterm_and_resume(command, tmp_path, capfd):
    def run_hosts(first_host):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        line = [*command, STEPPING, "--sweep=rate=0.25,0.5,0.75,1.5", "--platform=cpu", f"--workdir={tmp_path}"]
        line += [f"--coordinator={address}", "--hosts=2"]
        env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        first = subprocess.Popen([*line, "--rank=0"], env=env | ONE_DEVICE | first_host)
        second = subprocess.Popen([*line, "--rank=1"], env=env | {"JAX_NUM_CPU_DEVICES": "2"})
        try:
            status = first.wait(180)
            return [status] if status else [status, second.wait(180)]
        finally:
            first.kill()
            second.kill()

    assert run_hosts(killed_at(4, 0.25, "SIGTERM")) == [130]
    assert run_hosts({}) == [0, 0]
    assert capfd.readouterr().err.count("decay: resuming at 67%") == 2
    check_history(tmp_path, 4)


def test_compare_shows_what_differs_among_runs_and_sweeps(launch):
    alone = launch(STEPPING, "--rate=0.25", "--label=-a|b_c")
    swept = launch(STEPPING, "--sweep=size=1,2; rate=0.5,2", "--reported")
    assert "size, rate cannot be vmapped" in swept.err and "stepping.py, line" in swept.err
    reported = pd.read_csv(swept.workdir / "history.csv")
    assert list(reported) == ["size", "rate", "training", "step", "error"]
    assert reported["error"].tolist() == [0.5, 0.25, 2, 4] * 2

    settings = compare.Settings(runs=(alone.workdir, swept.workdir), format="markdown")
    report = compare.report(settings, compare.run(settings))  # The examples of the docs run the command itself.
    assert r"-a\|b\_c" in report.summary
    table = report.tables["compare"]()
    assert list(table) == ["folder", "rate", "size", "label", "reported", "loss"]
    np.testing.assert_allclose(table["loss"].astype(float), np.array([0.25, 0.5, 2, 0.5, 2]) ** 6)

    losses, errors = report.figures["compare"]().axes
    assert [line.get_ydata().tolist() for line in losses.lines] == [(0.25 ** np.arange(1, 7)).tolist()] * 2
    assert [line.get_xydata().tolist() for line in errors.lines] == [[[10, 0.5], [20, 0.25]], [[10, 2], [20, 4]]] * 2
    with pytest.raises(ValueError, match="not a run folder"):
        compare.run(compare.Settings(runs=(alone.workdir.parent,)))


@given(st.text("a\\|&%$#_{}^~[]*<>`\n", min_size=1))
def test_a_users_text_never_becomes_markup(text):
    (*_, markdown) = text_tables.as_markdown({"x": [text], "y": [1]})
    unescaped = markdown.replace("\\\\", "").replace("\\|", "")
    assert unescaped.count("|") == 3
    lines = text_tables.as_latex({"x": [text], "y": [1]})
    assert len(lines) == 7 and lines[4].replace("\\&", "").count("&") == 1 and lines[4].count("\\\\") == 1
    assert not any(sign in lines[4].replace(f"\\{sign}", "") for sign in "%$#_^~")


def test_a_large_sweep_thins_its_histories_and_keeps_their_ends(tmp_path):
    journal = history.Journal(tmp_path / "history.csv", tmp_path / "store")
    journal.record("key", "adam", [{}])
    journal.publish()
    assert not (tmp_path / "history.csv").exists()
    with in_runs([{"step": "a"}], total=history.MAX_ROWS // 3):
        journal.record("key", "adam", [{"loss": np.arange(101.0), "step": np.arange(101)}])
    journal.publish()
    table = pd.read_csv(tmp_path / "history.csv").to_dict("list")
    assert table == {"step.setting": ["a"] * 3, "training": ["adam"] * 3, "step": [0, 50, 100], "loss": [0, 50, 100]}
    with pytest.raises(ValueError, match="one named 'step'"):
        journal.record("key", "adam", [{"loss": [1.0]}])
