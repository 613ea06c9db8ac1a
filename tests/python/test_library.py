"""The built libraries: what they export and import."""

import re

import pytest

from programs import BUILD, ROOT, run

ENDS_THE_PROCESS = r"abort|_?exit|_Exit|quick_exit|assert_fail|raise|kill|pthread_kill"
TAKES_SIGNALS = r"signal|sigaction|sysv_signal|bsd_signal"
PRINTS = r"v?[fd]?printf|f?puts|f?putc|putchar|fwrite|perror|stdout|stderr"
SHARES_STATE = r"setlocale|uselocale|setenv|putenv|s?rand|strtok|tls_get_addr|pthread_key_create"
FORBIDDEN_IMPORT = re.compile(rf"(__)?({ENDS_THE_PROCESS}|{TAKES_SIGNALS}|{PRINTS}|{SHARES_STATE})(_chk)?")


def symbols(path, *options):
    lines = run("nm", "--format=posix", *options, path).splitlines()
    return {line.split()[0].split("@")[0] for line in lines if not line.endswith(":")}


@pytest.mark.parametrize(("library", "scope"), [("libkeel.so", "--dynamic"), ("libkeel.a", "--extern-only")])
def test_the_exports_are_the_functions_of_the_header(library, scope):
    declared = set(re.findall(r"^KEEL_API [^(]*?(\w+)\(", (ROOT / "include/keel.h").read_text(), re.MULTILINE))
    assert all(name.startswith("keel_") for name in declared)
    assert symbols(BUILD / library, scope, "--defined-only") == declared


def test_the_python_extension_exports_only_its_entry_point():
    assert symbols(BUILD / "python/keel/_keel.abi3.so", "--dynamic", "--defined-only") == {"PyInit__keel"}


def test_nothing_is_imported_that_could_disturb_the_host():
    imports = symbols(BUILD / "libkeel.so", "--dynamic", "--undefined-only")
    assert "pthread_create" in imports
    assert not set(filter(FORBIDDEN_IMPORT.fullmatch, imports))


def test_there_is_no_thread_local_storage_and_no_code_runs_at_load_or_exit():
    sections = set(re.findall(r"\] (\.\w+)", run("readelf", "--sections", "--wide", BUILD / "libkeel.a")))
    assert ".text" in sections
    assert not sections & {".tdata", ".tbss", ".init_array", ".fini_array", ".ctors", ".dtors"}


def test_only_the_c_library_and_libdeflate_are_needed():
    needed = set(re.findall(r"\(NEEDED\).*\[(\w+)", run("readelf", "--dynamic", BUILD / "libkeel.so")))
    assert {"libc", "libdeflate"} <= needed <= {"libc", "libdl", "libm", "libpthread", "libdeflate", "ld"}
