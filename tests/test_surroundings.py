"""What the launcher must not assume: a UTF-8 console, file locks, whole files, or a CPU among JAX's platforms."""

import errno
import fcntl
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import oscjax
from oscjax.core import precision, progress
from oscjax.launcher import cache, devices, flags, folder
from oscjax.launcher.checkpoints import Checkpointer
from oscjax.launcher.display import Display

ECHO = """
import dataclasses
@dataclasses.dataclass
class Settings:
    label: str = ""
def run(settings):
    return {"label": settings.label, "length": len(settings.label)}
"""
ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def test_a_flag_file_and_a_summary_survive_a_locale_that_is_not_utf8(launch, tmp_path):
    (tmp_path / "echo.py").write_text(ECHO)
    (tmp_path / "flags").write_text("# ω₀\n--experiment=echo.py\n--label=ω ± 1\n", "utf-8")
    done = launch("--flagfile=flags", env=ASCII)
    assert done.status == 0 and r"\u03c9 \xb1 1" in done.out, done.err
    assert "--label=ω ± 1" in (done.workdir / "flags.txt").read_text("utf-8") and "length: 5" in done.out
    assert launch("--help", env={"PYTHONIOENCODING": "ascii"}).status == 0


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_the_files_are_written_though_the_summary_cannot_be(command, tmp_path):
    (tmp_path / "echo.py").write_text(ECHO)
    with open("/dev/full", "w") as full:
        subprocess.run([*command, "echo.py", "--workdir=run"], cwd=tmp_path, stdout=full)
    assert (tmp_path / "run" / "metrics.json").exists()


def test_a_flag_file_that_includes_itself_is_refused(tmp_path):
    (tmp_path / "flags").write_text(f"--flagfile={tmp_path / 'flags'}")
    with pytest.raises(ValueError, match="includes itself"):
        flags.read({}, ["--flagfile", str(tmp_path / "flags")])


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_run_goes_on_where_files_cannot_be_locked(tmp_path, monkeypatch, capsys, code):
    def refuse(*args):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    with folder.claim(tmp_path, "study", "--flags") as held:
        held.write(oscjax.Report(), {})
    assert "cannot be locked" in capsys.readouterr().err
    assert {path.name for path in tmp_path.iterdir()} == {"flags.txt", "metrics.json"}


def test_the_cache_recovers_from_a_kill_during_a_write(tmp_path):
    script = """
import jax
from oscjax.launcher import devices
devices.configure("cpu")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
assert jax.jit(lambda x: 2 * x)(2.0) == 4 and jax.jit(lambda x: x + 1)(2.0) == 3
"""
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    line = [sys.executable, "-W", "error::UserWarning", "-c", script]
    subprocess.run(line, env=environment | {"XDG_CACHE_HOME": str(tmp_path)}, check=True)
    first, second, *_ = programs = sorted((tmp_path / "oscjax").glob("jit__lambda*-cache"))
    cache.remove_unfinished_entries(tmp_path / "oscjax")
    assert all(program.exists() for program in programs)

    first.write_bytes(first.read_bytes()[:40])
    first.with_name(first.name.replace("-cache", "-atime")).unlink()
    second.write_bytes(b"")
    subprocess.run(line, env=environment | {"XDG_CACHE_HOME": str(tmp_path)}, check=True)
    assert min(first.stat().st_size, second.stat().st_size) > 40


@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(b"PK"), lambda path: oscjax.save(path, {"done": 2})])
def test_a_damaged_checkpoint_costs_only_its_own_loop(tmp_path, capsys, damage):
    damage(tmp_path / "loop-0-0.oscjax")
    with progress.watched_by(Checkpointer(tmp_path, Display())):
        assert oscjax.resumable("sum", lambda total, stage: total + stage, 0, 4) == 6
    assert "starts again" in capsys.readouterr().err


def test_a_damaged_record_is_named(tmp_path):
    with folder.claim(tmp_path, "study", "--flags") as held:
        held.write(oscjax.Report(), {})
    (tmp_path / "metrics.json").write_text("{")
    with pytest.raises(ValueError, match="metrics.json is damaged"), folder.claim(tmp_path, "study", "--flags"):
        pass


def without_cpu(monkeypatch, platform):
    own_devices = jax.local_devices()

    def no_such_backend(name=None):
        if name != platform:
            raise RuntimeError(f"Unknown backend {name}")
        return own_devices

    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    monkeypatch.setattr(jax, "devices", no_such_backend)
    monkeypatch.setattr(jax, "default_device", no_such_backend)


def test_without_a_cpu_backend_a_gpu_solves_and_a_tpu_says_what_to_set(monkeypatch):
    without_cpu(monkeypatch, "gpu")
    assert oscjax.solve("y' = -y", "y(0) = 1", {"t": (0, 1)})(1.0) == pytest.approx(np.exp(-1), rel=1e-8)
    without_cpu(monkeypatch, "tpu")
    with pytest.raises(ValueError, match="JAX_PLATFORMS=tpu,cpu"), precision.float64():
        pass


def test_the_launcher_adds_the_cpu_to_the_platforms(monkeypatch):
    updates = {}
    monkeypatch.setattr(type(jax.config), "values", {"jax_platforms": "cuda"})
    monkeypatch.setattr(jax.config, "update", updates.__setitem__)
    devices._configure_platforms(None)
    assert updates == {"jax_platforms": "cuda,cpu"}
