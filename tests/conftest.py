"""Fixtures for all tests. They run with x64 off, as a user's program does, unless they ask for `x64`."""

import contextlib
import dataclasses
import gc
import json
import os
import subprocess
import sys
from pathlib import Path

import hypothesis
import jax
import matplotlib
import pytest
import threadpoolctl

ROOT = Path(__file__).parent.parent
# Compiling is two thirds of the tests' time, and a third as long with these. The tests' programs are too small to lose.
QUICK_COMPILATION = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1 --xla_cpu_use_fusion_emitters=false"
)


def xla_accepts(flags):
    """Its flags come and go between releases, and one that it does not know ends the process."""
    probe = [sys.executable, "-c", "import jax; jax.devices('cpu')"]
    return subprocess.run(probe, env=os.environ | {"XLA_FLAGS": flags}, capture_output=True).returncode == 0


if "XLA_FLAGS" not in os.environ:  # Set it, even to nothing, to test with XLA's own optimisation.
    os.environ["XLA_FLAGS"] = QUICK_COMPILATION if xla_accepts(QUICK_COMPILATION) else ""

gc.set_threshold(200_000, 20, 100)  # Tracing makes millions of objects. Collecting as often as usual takes a tenth.
jax.config.update("jax_traceback_in_locations_limit", 0)  # Only a profiler reads them.
matplotlib.use("Agg")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Several processes share one GPU.
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Tests run side by side, so idle threads would only spin.
threadpoolctl.threadpool_limits(1, "blas")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(autouse=True, scope="module")
def forget_programs():
    """Compiled programs would otherwise pile up to gigabytes."""
    yield
    jax.clear_caches()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def shared():
    """The folder of other people's data beside the checkout; without it the test is skipped."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("needs the folder of measured data")
    return folder


@pytest.fixture
def compilations():
    """`with compilations() as seen:` lists each program that XLA is asked for inside the block."""

    @contextlib.contextmanager
    def watch():
        seen = []

        def listen(event, duration, **details):
            if event == "/jax/core/compile/backend_compile_duration":
                seen.append(details.get("fun_name"))

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            yield seen
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)

    return watch


@dataclasses.dataclass
class Launched:
    status: int
    out: str
    err: str
    workdir: Path

    @property
    def metrics(self):
        return json.loads((self.workdir / "metrics.json").read_text())["metrics"]


@pytest.fixture(scope="session")
def command(tmp_path_factory):
    """The start of a command line that runs the launcher, with one compilation cache for all the workers."""
    own = tmp_path_factory.getbasetemp()
    os.environ["XDG_CACHE_HOME"] = str((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "cache")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    return [sys.executable, str(ROOT / "launch.py")]


@pytest.fixture
def launch(command, tmp_path):
    """`launch("solve", "--tol=1e-6")` runs the launcher in a new process, in `tmp_path`, with a new run folder."""
    runs = []

    def run(*args, workdir=None, env=None):
        runs.append(workdir or tmp_path / f"run{len(runs)}")
        line = [*command, *map(str, args), f"--workdir={runs[-1]}"]
        done = subprocess.run(line, cwd=tmp_path, env=os.environ | (env or {}), capture_output=True, text=True)
        return Launched(done.returncode, done.stdout, done.stderr, runs[-1])

    return run
