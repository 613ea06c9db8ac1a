"""Running other programs: compilers, examples and what the build has made."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import keel

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("KEEL_BUILD_DIR") or Path(keel.__file__).parents[2])
DIGITS = ROOT / "examples/digits.pt2"
TAGGER = ROOT / "tests/fixtures/host/tagger.pt2"

# KEEL_EXIT_REPEATS=200 makes the exit tests a real hunt for races.
EXIT_REPEATS = int(os.environ.get("KEEL_EXIT_REPEATS", 2))


def run(*command, **options):
    """The standard output of a command that must succeed."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_python(code, *arguments, **environment):
    """Runs a script in a new interpreter that can import the tests' helpers, and gives how it ended."""
    path = os.pathsep.join((str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])))
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": path} | environment
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=600)


def assert_passes_silently(code, *arguments, **environment):
    result = run_python(code, *arguments, **environment)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout + result.stderr
    return result.stdout
