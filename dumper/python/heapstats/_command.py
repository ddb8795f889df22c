"""Runs the `heapstats` command that came with this package."""

from __future__ import annotations

import os
import shutil
import subprocess
import sysconfig


class Error(RuntimeError):
    """A dump could not be taken or read. The text says why, and what to do."""


def run(*arguments: str | os.PathLike[str]) -> subprocess.CompletedProcess[bytes]:
    """Runs the command. Its status is 0, or 1 for a budget that is exceeded; any other is an `Error`."""
    # A virtual environment need not be activated, and so need not be on the PATH.
    command = shutil.which("heapstats", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))
    if command is None:
        raise Error("the heapstats command was not found; put the folder that pip has installed it into on the PATH")
    done = subprocess.run([command, *arguments], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode not in (0, 1):
        raise Error(os.fsdecode(done.stderr).strip() or f"{command} has ended with the status {done.returncode}")
    return done
