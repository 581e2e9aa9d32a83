"""Runs an experiment from this checkout: `python launch.py --help`."""

from pathlib import Path

from oscjax.launcher import main

if __name__ == "__main__":
    main(Path(__file__).parent / "experiments")
