"""Running other programs: compilers, examples and what the build has made."""

import os
import subprocess
from pathlib import Path

import keel

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("KEEL_BUILD_DIR") or Path(keel.__file__).parents[2])


def run(*command, **options):
    """The standard output of a command that must succeed."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
