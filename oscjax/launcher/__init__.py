"""The command line: flags in, a run folder out."""

from oscjax.launcher.command import main

__all__ = ["main"]
