"""From a command line to an exit status."""

import atexit
import contextlib
import dataclasses
import gc
import importlib.util
import io
import os
import sys
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NoReturn

import oscjax
from oscjax.core.errors import ConvergenceError
from oscjax.core.experiment import setting
from oscjax.launcher import catalog, flags, interrupts
from oscjax.launcher.values import from_text

MISSED = 1
BAD_INPUT = 2
INTERRUPTED = 130  # As shells report a SIGINT.

# Allocations between garbage collections. At Python's default, those during imports and at exit would take a fifth of
# a short run.
_COLLECTION_THRESHOLD = 50_000
_HELP_FLAGS = {"-h", "--help", "-help", "--helpfull"}
_RESERVED_NAMES = {"help", "flagfile", "undefok"}  # These mean something to absl.


@dataclasses.dataclass(frozen=True)
class Launch:
    """The flags that every experiment has."""

    experiment: str | None = setting(None, "The experiment, as a flag file names it.")
    workdir: Path | None = setting(None, "The run's folder; by default a new one under runs/. Repeat it to resume.")
    sweep: str = setting("", 'Run every combination of some settings: "seed=0..7; learning_rate=1e-3,1e-2".')
    tensorboard: bool = setting(False, "Write the history as TensorBoard events too.")
    platform: Literal["cpu", "gpu", "tpu"] | None = setting(None, "Where to compute; by default the best present.")
    distributed: bool = setting(False, "Share a sweep among the hosts of a Slurm job or a TPU pod.")
    coordinator: str | None = setting(None, "Share a sweep among hosts that you start: ADDRESS:PORT of rank 0.")
    hosts: int | None = setting(None, "With --coordinator, the number of processes.")
    rank: int | None = setting(None, "With --coordinator, this process's number, from 0.")

    @property
    def joins_hosts(self) -> bool:
        """Whether any flag asks for several hosts."""
        return self.distributed or any(value is not None for value in (self.coordinator, self.hosts, self.rank))


def main(folder: Path | None = None, args: Sequence[str] | None = None) -> NoReturn:
    """Runs a command line with the experiments in `folder`, by default those installed, and exits."""
    args = sys.argv[1:] if args is None else args
    _prepare_process()
    try:
        with interrupts.undisguised():
            _launch(folder or _installed_experiments(), args)
    except KeyboardInterrupt as error:
        with contextlib.suppress(OSError):
            print(f"oscjax: Interrupted. {error}".strip(), file=sys.stderr, flush=True)
            sys.stdout.flush()
        os._exit(INTERRUPTED)  # XLA may still be at work, and would crash or hold up the interpreter's shutdown.
    except ConvergenceError as error:
        _fail(MISSED, str(error))
    except ValueError as error:
        _fail(BAD_INPUT, f"{error}{_place_in_own_file(error, args)}")
    except OSError as error:
        _fail(BAD_INPUT, f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except (MemoryError, RuntimeError) as error:
        # XLA has one class for all its errors, and gives the status code only in the message.
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        _fail(BAD_INPUT, f"There is not enough memory for these settings. {error}")
    sys.exit(0)


def _prepare_process() -> None:
    interrupts.install()
    gc.set_threshold(_COLLECTION_THRESHOLD)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # As on standard error, for a console that lacks ± or ω.


def _installed_experiments() -> Path:
    spec = importlib.util.find_spec("oscjax.experiments")
    assert spec and spec.origin
    return Path(spec.origin).parent


def _fail(status: int, message: str) -> NoReturn:
    print(f"oscjax: {message.strip()}", file=sys.stderr)
    sys.exit(status)


def _launch(folder: Path, args: Sequence[str]) -> None:
    if "--version" in args:
        print(f"oscjax {oscjax.__version__}")
        return
    if sum(arg.partition("=")[0] == "--sweep" for arg in args) > 1:
        raise ValueError('Give --sweep once, with ; between its settings: --sweep="seed=0..7; width=8,16".')

    given, rest = flags.read(flags.flags_of(Launch), [arg for arg in args if arg not in _HELP_FLAGS])
    launch = Launch(**given)
    name = launch.experiment
    if rest and not rest[0].startswith("-"):
        name = rest.pop(0)
    if _HELP_FLAGS.intersection(args):
        print(_help(name, folder))
    else:
        _run(launch, name or catalog.MAIN_JOB, folder, rest)


def _run(launch: Launch, name: str, folder: Path, args: Sequence[str]) -> None:
    from oscjax.launcher import devices, running  # Only now, so that --help need not wait for JAX.

    if launch.joins_hosts and not launch.sweep:
        raise ValueError("Several hosts share the runs of a sweep, so they need --sweep.")
    devices.configure(launch.platform, for_sweep=bool(launch.sweep))
    if launch.joins_hosts:
        devices.join_hosts(launch.coordinator, launch.hosts, launch.rank)
    devices.require(launch.platform)

    experiment = catalog.load(name, folder)
    known = flags.flags_of(experiment.settings)
    request = running.Request(
        experiment, known, _settings_given(experiment, known, args), launch.sweep, launch.workdir, launch.tensorboard
    )
    failure = running.run(request)
    if failure:
        raise ConvergenceError(failure)


def _settings_given(
    experiment: catalog.Experiment, known: Mapping[str, flags.Flag], args: Sequence[str]
) -> dict[str, Any]:
    """The experiment's own settings among `args`, which must hold nothing else."""
    common = flags.flags_of(Launch)
    taken = known.keys() & {*common, *_RESERVED_NAMES}
    if taken:
        raise ValueError(f"The launcher has its own --{min(taken)}: give that setting another name.")
    values, rest = flags.read(known, args)
    paths = [arg for arg in rest if not arg.startswith("-")]
    if experiment.positional and paths:
        values[experiment.positional] = tuple(from_text(Path, path) for path in paths)
        rest = [arg for arg in rest if arg not in paths]
    flags.refuse(rest, [*known, *common, "flagfile", "help"])
    return values


def _help(name: str | None, folder: Path) -> str:
    """The list of experiments, or else one experiment's flags; and then the flags that all of them have."""
    if name is None:
        lines = [
            "Usage: oscjax [EXPERIMENT | FILE.py] [--flag=value ...]",
            f"With no name it runs {catalog.MAIN_JOB}. For an experiment's own flags: oscjax EXPERIMENT --help",
            "",
            "Experiments:",
            *(f"  {listed:<25}{about}" for listed, about in catalog.listing(folder).items()),
        ]
    else:
        experiment = catalog.load(name, folder)
        lines = [
            experiment.about.strip(),
            "",
            f"Flags of {name}:",
            flags.explained(flags.flags_of(experiment.settings)),
        ]
    common = flags.explained(flags.flags_of(Launch))
    return "\n".join([*lines, "", "Flags of every experiment, besides --flagfile=FILE and --version:", common])


def _place_in_own_file(error: Exception, args: Sequence[str]) -> str:
    """With no traceback, the author of an experiment still needs the line."""
    own = {str(Path(arg).resolve()) for arg in args if arg.endswith(".py")}
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in own]
    return f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
