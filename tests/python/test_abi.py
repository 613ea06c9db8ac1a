"""The record of the C ABI is complete, and catches a break."""

import re
import subprocess

import pytest

from programs import ROOT

BASELINE = ROOT / "tests/c/abi_baseline.c"
HEADER = re.sub(r"/\*.*?\*/", "", (ROOT / "include/keel.h").read_text(), flags=re.DOTALL)


def compiles(header, folder):
    (folder / "keel.h").write_text(header)
    return subprocess.run(["cc", "-fsyntax-only", "-I", folder, BASELINE], capture_output=True).returncode == 0


def test_all_of_the_header_is_recorded():
    declared = [f"FUNCTION({name}," for name in re.findall(r"^KEEL_API [^(]*?(\w+)\(", HEADER, re.MULTILINE)]
    declared += [f"CONSTANT({name}," for name in re.findall(r"^ +(KEEL_\w+) =", HEADER, re.MULTILINE)]
    for record, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", HEADER, re.DOTALL):
        declarators = re.split("[;,]", re.sub(r"\)\(.*?\)", ")", body))[:-1]
        fields = [re.search(r"(\w+)(\)|\[|$)", field)[1] for field in declarators]
        declared += [f"FIELD({record}, {field}," for field in fields]
    baseline = BASELINE.read_text()
    assert "FIELD(keel_allocator, release," in declared
    assert [line for line in declared if line not in baseline] == []


@pytest.mark.parametrize(
    ("old", "new", "is_compatible"),
    [
        ("void *step_context;", "void *step_context; int later;", True),
        ("int32_t device_index;", "int32_t device_index; void *later;", False),
        ("int32_t threads;", "int32_t threads, earlier;", False),
        ("double timeout_seconds;", "int64_t timeout_seconds;", False),
        ("KEEL_INT64 = 6", "KEEL_INT64 = 60", False),
        ("uint64_t seed", "uint32_t seed", False),
        ("keel_runner_reset", "keel_runner_restart", False),
    ],
)
def test_a_change_to_the_header(old, new, is_compatible, tmp_path):
    assert old in HEADER
    assert compiles(HEADER.replace(old, new), tmp_path) == is_compatible
