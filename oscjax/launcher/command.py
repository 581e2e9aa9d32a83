"""From a command line to an exit status."""

import atexit
import contextlib
import dataclasses
import gc
import importlib.util
import os
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NoReturn

import oscjax
from oscjax.core.errors import ConvergenceError
from oscjax.core.experiment import setting
from oscjax.launcher import catalog, flags, interrupts

MISSED, BAD_INPUT, INTERRUPTED = 1, 2, 130


@dataclasses.dataclass(frozen=True)
class Launch:
    """The flags that every experiment has."""

    experiment: str | None = setting(None, "The experiment, as a flag file names it.")
    workdir: Path | None = setting(None, "The run's folder; by default a new one under runs/. Repeat it to resume.")
    sweep: str = setting("", 'Run every combination of some settings: "seed=0..7; learning_rate=1e-3,1e-2".')
    platform: Literal["cpu", "gpu", "tpu"] | None = setting(None, "Where to compute; by default the best present.")
    distributed: bool = setting(False, "Share a sweep among the hosts of a Slurm job or a TPU pod.")
    coordinator: str | None = setting(None, "Share a sweep among hosts that you start: ADDRESS:PORT of rank 0.")
    hosts: int | None = setting(None, "With --coordinator, the number of processes.")
    rank: int | None = setting(None, "With --coordinator, this process's number, from 0.")


def main(folder: Path | None = None, args: Sequence[str] | None = None) -> NoReturn:
    """Runs a command line with the experiments in `folder`, by default those installed, and exits."""
    if folder is None:
        spec = importlib.util.find_spec("oscjax.experiments")
        assert spec and spec.origin
        folder = Path(spec.origin).parent
    interrupts.install()
    gc.set_threshold(50_000)  # Collections during imports and at exit would take a fifth of a short run.
    atexit.register(gc.freeze)
    args = sys.argv[1:] if args is None else args
    try:
        with interrupts.undisguised():
            sys.exit(_launch(folder, args))
    except KeyboardInterrupt as error:
        with contextlib.suppress(OSError):
            print(f"oscjax: Interrupted. {error}".strip(), file=sys.stderr, flush=True)
            sys.stdout.flush()
        os._exit(INTERRUPTED)  # XLA may still be at work, and would crash or hold up the interpreter's shutdown.
    except ConvergenceError as error:
        status, message = MISSED, str(error)
    except ValueError as error:
        status, message = BAD_INPUT, f"{error}{_place_in_own_file(error, args)}"
    except OSError as error:
        status, message = BAD_INPUT, f"{error.filename}: {error.strerror}." if error.filename else str(error)
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        status, message = BAD_INPUT, f"There is not enough memory for these settings. {error}"
    print(f"oscjax: {message.strip()}", file=sys.stderr)
    sys.exit(status)


def _launch(folder: Path, args: Sequence[str]) -> int:
    if "--version" in args:
        print(f"oscjax {oscjax.__version__}")
        return 0
    if sum(arg.partition("=")[0] == "--sweep" for arg in args) > 1:
        raise ValueError('Give --sweep once, with ; between its settings: --sweep="seed=0..7; width=8,16".')
    helping = {"-h", "--help", "-help", "--helpfull"}
    common = flags.flags_of(Launch)
    given, rest = flags.read(common, [arg for arg in args if arg not in helping])
    launch = Launch(**given)
    name = rest.pop(0) if rest and not rest[0].startswith("-") else launch.experiment
    if helping & set(args):
        print(_overview(folder) if name is None else _help(name, catalog.load(name, folder)))
        print(f"\nFlags of every experiment, besides --flagfile=FILE and --version:\n{flags.explained(common)}")
        return 0

    from oscjax.launcher import (
        devices,
        running,  # Only now, so that --help need not wait for JAX.
    )

    devices.configure(launch.platform)
    if launch.distributed or (launch.coordinator, launch.hosts, launch.rank) != (None, None, None):
        if not launch.sweep:
            raise ValueError("Several hosts share the runs of a sweep, so they need --sweep.")
        devices.join_hosts(launch.coordinator, launch.hosts, launch.rank)
    devices.require(launch.platform)
    experiment = catalog.load(name or catalog.MAIN_JOB, folder)
    own = flags.flags_of(experiment.settings)
    if taken := own.keys() & {*common, "help", "flagfile", "undefok"}:
        raise ValueError(f"The launcher has its own --{min(taken)}: give that setting another name.")
    values, rest = flags.read(own, rest)
    flags.refuse(rest, [*own, *common, "flagfile", "help"])
    if failure := running.run(experiment, own, values, launch.sweep, launch.workdir):
        raise ConvergenceError(failure)
    return 0


def _overview(folder: Path) -> str:
    lines = [f"  {name:<25}{about}" for name, about in catalog.listing(folder).items()]
    usage = "Usage: oscjax [EXPERIMENT | FILE.py] [--flag=value ...]"
    hint = f"With no name it runs {catalog.MAIN_JOB}. For an experiment's own flags: oscjax EXPERIMENT --help"
    return "\n".join([usage, hint, "", "Experiments:", *lines])


def _help(name: str, experiment: catalog.Experiment) -> str:
    return f"{experiment.about.strip()}\n\nFlags of {name}:\n{flags.explained(flags.flags_of(experiment.settings))}"


def _place_in_own_file(error: Exception, args: Sequence[str]) -> str:
    """With no traceback, the author of an experiment still needs the line."""
    own = {str(Path(arg).resolve()) for arg in args if arg.endswith(".py")}
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in own]
    return f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
