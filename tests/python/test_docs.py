"""Each block of code in the README and in docs/ is run or checked, and the links and names in them exist.

docs/contributing.md says which blocks get which.
"""

import doctest
import json
import os
import re
import shlex
import shutil
import socket
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import keel
import scripts
from conformance.__main__ import choose_tasks, make_parser
from guides import GUIDES, follow
from programs import BUILD, DIGITS, ROOT, assert_passes_silently, run

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def fenced(page):
    """The kind and the text of each block: its language, "job" if it builds or tests Keel, or a guide's "edit"."""
    for language, text in re.findall(r"^ *```([^\n]*)\n(.*?)^ *```", PAGES[page].read_text(), re.DOTALL | re.MULTILINE):
        is_job = language == "sh" and re.match(r"make |pip install |cmake --build ", text)
        is_edit = page in GUIDES and language in ("c", "diff", "python")
        yield "job" if is_job else "edit" if is_edit else language, textwrap.dedent(text)


def blocks(page, kind):
    return [text for found, text in fenced(page) if found == kind]


def pages_with(kind):
    return [page for page in PAGES if blocks(page, kind)]


# The tests below take the first kinds from every page, and the others from these pages only. "text" is not code.
TAKEN_EVERYWHERE = {"python", "pycon", "job", "edit", "text"}
TAKEN_FROM = {
    "README.md": {"c", "sh"},
    "adding-an-operator.md": {"c"},
    "c-api.md": {"c"},
    "command-line.md": {"sh"},
    "cpp.md": {"cpp"},
    "custom-operators.md": {"c"},
    "installing.md": {"sh", "cmake"},
    "torchscript.md": {"c"},
}


@pytest.mark.parametrize("page", PAGES)
def test_no_block_is_left_out(page):
    assert {kind for kind, _ in fenced(page)} - TAKEN_EVERYWHERE == TAKEN_FROM.get(page, set())


# ---- Python ----

# What a page's examples take for granted.
PYTHON_SETTINGS = {
    "python.md": """
import torch, support
class Masked(torch.nn.Module):
    def forward(self, x, mask):
        return x * mask
x, m = torch.ones(2), torch.ones(2)
open("m.pt2", "wb").write(support.export(Masked(), x, kwargs={"mask": m}))
""",
    "decoders.md": """
import numpy as np, keel, transformers
sizes = dict(vocab_size=64, num_hidden_layers=1, num_attention_heads=2, hidden_size=16, bos_token_id=0, eos_token_id=1)
model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
translator = transformers.T5ForConditionalGeneration(transformers.T5Config(d_ff=16, num_decoder_layers=1, **sizes))
""",
    "exporting.md": """
import torch, keel, transformers, warnings
warnings.simplefilter("ignore")
torch.manual_seed(0)
module, x = torch.nn.Linear(2, 2), torch.ones(3, 2)
torch.jit.trace(module, x).save("m.pt")
sizes = dict(vocab_size=9, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)
bert = transformers.BertModel(transformers.BertConfig(**sizes))
tokenizer = lambda text, **_: {name: torch.ones(1, 7).long() for name in ("input_ids", "attention_mask")}
""",
    "torchscript.md": """
import importlib.metadata, shutil, torch, keel, scripts, warnings
warnings.simplefilter("ignore")
open("detector.pt", "wb").write(scripts.defined(scripts.DETECTOR))
shutil.copy(importlib.metadata.distribution("silero-vad").locate_file("silero_vad/data/silero_vad.jit"), ".")
image, chunk = torch.ones(3, 4, 4), torch.zeros(512)
""",
    "lazy-device.md": """
import torch, transformers
transformers.logging.disable_progress_bar()
sizes = dict(vocab_size=9, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)
classifier = transformers.BertForSequenceClassification(transformers.BertConfig(**sizes))
samples = [{"input_ids": torch.tensor([1, 2, n]), "labels": n % 2} for n in range(8)]
""",
    "serving.md": """
import atexit, programs, serving, support, torch
open("m.pt2", "wb").write(support.export(torch.nn.Linear(4, 2), torch.ones(3, 4)))
running = serving.serve(programs.BUILD / "keel", "m.pt2")
address = running.__enter__().address
atexit.register(running.__exit__, None, None, None)
""",
    "onnx-runtime.md": """
import torch
class Scorer(torch.nn.Module):
    def forward(self, features, mask):
        return {"scores": (features * mask).sum(1)}
module, features, mask = Scorer(), torch.ones(2, 4), torch.ones(2, 4)
""",
    "memory.md": """
import torch, support
open("m.pt2", "wb").write(support.export(torch.nn.Linear(2, 2), torch.ones(2)))
""",
    "quantization.md": """
import keel, support, torch, warnings
warnings.simplefilter("ignore")
open("m.pt2", "wb").write(support.export(torch.nn.Linear(64, 64), torch.ones(64)))
network, image = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3)), torch.randn(1, 3, 8, 8)
""",
    "devices.md": """
import torch, support
open("m.pt2", "wb").write(support.export(torch.neg, torch.ones(2)))
""",
}


def run_python_of(page, folder):
    script = folder / "page.py"
    script.write_text(PYTHON_SETTINGS.get(page, "") + "\n".join(blocks(page, "python")))
    assert_passes_silently(
        "import os, runpy, sys; os.chdir(sys.argv[1]); runpy.run_path('page.py', run_name='__main__')", folder
    )


@pytest.mark.parametrize(
    "page", [page for page in pages_with("python") if page not in ("README.md", "architecture.md")]
)
def test_python(page, tmp_path):
    run_python_of(page, tmp_path)


@pytest.mark.parametrize("page", pages_with("pycon"))
def test_the_python_prompt(page):
    examples = doctest.DocTestParser().get_doctest("".join(blocks(page, "pycon")), {}, page, page, 0)
    results = doctest.DocTestRunner(verbose=False).run(examples)
    assert results.attempted > 0 and results.failed == 0


# ---- The model that the architecture page follows ----


def test_the_architecture_page_shows_what_keel_prints(keel_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(*blocks("architecture.md", "python"), names)
    calls, recorded, fused, steps, _ = blocks("architecture.md", "text")

    nodes = [node for node in names["program"].graph.nodes if node.op == "call_function"]
    assert calls.splitlines() == [f"{node} = {node.target}({', '.join(map(str, node.args))})" for node in nodes]
    assert recorded == run(keel_command, "info", "m.pt2", "--ir", "--no-passes")
    assert fused == run(keel_command, "info", "m.pt2", "--ir")
    table = run(keel_command, "bench", "m.pt2", "--profile", "--runs", "1").split("\n\n")[1]
    assert steps.splitlines() == [line[table.index("kernel") :] for line in table.splitlines()]


# ---- Using an installed Keel ----

X = np.ones((1, 4), np.float32)  # what the README's C program passes


@pytest.fixture(scope="module")
def readme_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("readme")
    run_python_of("README.md", folder)
    return folder / "m.pt2"


@pytest.fixture
def answer(readme_model, tmp_path, monkeypatch):
    """Enters a folder that has the README's m.pt2 and main.c, and x.npy. Gives the model's answer, to six digits."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(readme_model, "m.pt2")
    (program,) = blocks("README.md", "c")
    Path("main.c").write_text(program)
    np.save("x.npy", X)
    return pytest.approx(keel.load("m.pt2")(X)[0].tolist(), rel=1e-5)


def run_shell_of(page, prefix, **environment):
    """Each block has a shell of its own, which finds the installed command and this Python first."""
    path = os.pathsep.join(map(str, (prefix / "bin", Path(sys.executable).parent, os.environ["PATH"])))
    return "".join(run("sh", "-ec", text, env=os.environ | {"PATH": path} | environment) for text in blocks(page, "sh"))


def first_numbers(printed):
    return list(map(float, printed.split()[:2]))


def library_folder(prefix):
    (library,) = prefix.glob("**/libkeel.so")
    return library.parent


def test_the_readme_from_a_model_to_a_c_program(answer, prefix):
    folder = library_folder(prefix)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    settings = {"LD_LIBRARY_PATH": folder, "PKG_CONFIG_PATH": folder / "pkgconfig", "PORT": port, "NO_PROXY": "*"}
    printed = run_shell_of("README.md", prefix, **settings)
    assert first_numbers(printed) == answer
    assert json.loads(printed.splitlines()[-1])["outputs"][0]["data"] == answer


def test_the_command_line_page(answer, prefix):
    run_shell_of("command-line.md", prefix)
    with np.load("out.npz") as saved:
        assert saved["output"][0].tolist() == answer


def test_the_command_has_the_flags_that_its_page_names(keel_command):
    text = PAGES["command-line.md"].read_text()
    helps = [run(keel_command, command, "--help") for command in re.findall(r"^keel (\w+)", text, re.MULTILINE)]
    assert set(re.findall(r"--\w[\w-]*", text)) == set(re.findall(r"--\w[\w-]*", "".join(helps)))


def test_the_server_has_the_flags_that_its_page_names(keel_command):
    def flags_in(*texts):
        return set(re.findall(r"--\w[\w-]*", "".join(texts)))

    own, common = (flags_in(run(keel_command, command, "--help")) for command in ("serve", "run"))
    assert own - common <= flags_in(PAGES["serving.md"].read_text()) <= own


def test_installing_with_pkg_config(answer, prefix, tmp_path):
    (tmp_path / "lib").symlink_to(library_folder(prefix))  # which may be lib64
    (tmp_path / "include").symlink_to(prefix / "include")
    run_shell_of("installing.md", prefix, PREFIX=tmp_path)
    assert first_numbers(run("./main")) == answer


def test_installing_with_cmake(answer, prefix):
    setting = "cmake_minimum_required(VERSION 3.18)\nproject(app C)\nadd_executable(app main.c)\n"
    Path("CMakeLists.txt").write_text(setting + "".join(blocks("installing.md", "cmake")))
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "build")
    assert first_numbers(run("build/app")) == answer


def test_the_cpp_page(answer, prefix):
    """The later blocks go on from the first one's main function."""
    program, *fragments = blocks("cpp.md", "cpp")
    Path("main.cpp").write_text(program.removesuffix("}\n") + "{" + "".join(fragments) + "}}")
    folder = library_folder(prefix)
    run("c++", "-std=c++17", "main.cpp", f"-I{prefix}/include", f"-L{folder}", "-lkeel", f"-Wl,-rpath,{folder}")
    assert first_numbers(run("./a.out")) == answer


# ---- Fragments of C ----

C_SETTING = """
#include <keel.h>
#include <stdio.h>
static int report(const char *message) { return puts(message), 1; }
static void use(const void *data, const int64_t *shape) { printf("%d", data ? (int)shape[1] : 0); }
static float pixels[64];
int main(void) {
    { FIRST }
    keel_error error;
    keel_model *model;
    keel_runner *runner;
    keel_tensor first = {pixels, KEEL_FLOAT32, 4, {1, 1, 8, 8}};
    int steps = 1;
    if (keel_model_load("m.pt2", NULL, &model, &error) || keel_runner_create(model, &runner, &error)) return 1;
    { OTHERS }
}
"""


def test_the_c_api_page(tmp_path):
    first, *others = blocks("c-api.md", "c")
    (tmp_path / "main.c").write_text(C_SETTING.replace("FIRST", first).replace("OTHERS", "".join(others)))
    (tmp_path / "m.pt2").symlink_to(DIGITS)
    run("cc", "main.c", f"-I{ROOT}/include", f"-L{BUILD}", "-lkeel", f"-Wl,-rpath,{BUILD}", cwd=tmp_path)
    assert run(tmp_path / "a.out", cwd=tmp_path) == "10"


@scripts.QUIET
def test_the_torchscript_page(tmp_path):
    [block] = blocks("torchscript.md", "c")
    source = C_SETTING.replace("FIRST", "").replace("OTHERS", f"int height = 2, width = 4; {block}")
    (tmp_path / "main.c").write_text(f"#include <string.h>\n{source}")
    (tmp_path / "m.pt2").write_bytes(scripts.defined(scripts.DETECTOR))
    run("cc", "main.c", f"-I{ROOT}/include", f"-L{BUILD}", "-lkeel", f"-Wl,-rpath,{BUILD}", cwd=tmp_path)
    assert run(tmp_path / "a.out", cwd=tmp_path) == "4"


def test_the_example_operator_is_quoted_from_the_library():
    (path,) = re.findall(r"is from `(src/\S+\.c)`", PAGES["adding-an-operator.md"].read_text())
    source = (ROOT / path).read_text()
    assert [text for text in blocks("adding-an-operator.md", "c") if text not in source] == []


def test_the_edits_of_the_guides_apply_and_compile(tmp_path):
    for folder in ("include", "src", "python", "tests/c"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "tests/python").mkdir()
    changed = set().union(*(follow(PAGES[page].read_text(), tmp_path) for page in GUIDES))
    for path in changed:
        if path.suffix == ".py":
            compile(path.read_text(), path, "exec")
    flags = ["-std=c11", "-fsyntax-only", "-Werror", "-Iinclude", "-Isrc", "-Itests/c"]
    run("cc", *flags, *(path for path in changed if path.suffix == ".c"), cwd=tmp_path)


# ---- Jobs, which take too long to run here ----

MAKEFILE = (ROOT / "Makefile").read_text()


def check_make(arguments):
    settings = dict(argument.split("=", 1) for argument in arguments if "=" in argument)
    targets = {argument for argument in arguments if "=" not in argument}
    assert targets <= set(re.findall(r"^([\w-]+):", MAKEFILE, re.MULTILINE))
    assert set(settings) <= set(re.findall(r"\$\((\w+)\)", MAKEFILE))
    assert (ROOT / f"bench/{settings.get('BENCH', 'run')}.py").exists()
    for fuzzer in settings.get("FUZZERS", "").split():
        assert (ROOT / f"tests/fuzz/fuzz_{fuzzer}.c").exists()
    if "conformance" in targets:
        assert any(choose_tasks(make_parser().parse_args(shlex.split(settings.get("ARGS", "")))))


def check_job(line):
    for path in re.findall(r"\b(?:tests|tools|docs)/[\w./-]+", line):
        assert (ROOT / path).exists()
    match shlex.split(line, comments=True):
        case ["make", *arguments]:
            check_make(arguments)
        case ["pip", "install", "."]:
            assert (ROOT / "pyproject.toml").exists()
        case ["cmake", "--build", "build", "--target", test, *_]:
            assert (BUILD / "tests" / test).exists()
        case ["PYTHONPATH=build/python" | "PYTHONPATH=$PWD/build/python", "~/.cache/keel/venv/bin/python", *_]:
            assert "/.cache)/keel/venv\n" in MAKEFILE
        case _:
            pytest.fail(f"neither run nor checked: {line}")


@pytest.mark.parametrize("page", PAGES)
def test_what_a_job_names_exists(page):
    for line in "".join(blocks(page, "job")).splitlines() + re.findall(r"`(make [^`]+)`", PAGES[page].read_text()):
        check_job(line)


# ---- Names in the text ----


@pytest.mark.parametrize("page", PAGES)
def test_what_a_page_names_exists(page):
    text = PAGES[page].read_text()
    prose = re.sub(r"```.*?```", "", text, flags=re.DOTALL)
    for link, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", prose):
        target = PAGES[page].parent / link if link else PAGES[page]
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
    for path in re.findall(r"`((?:src|tests|bench|examples|tools|cli)/[\w./-]+)`", text):
        assert (ROOT / path).exists()


def test_each_promise_names_real_tests():
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.[cp]*") if path.suffix in (".c", ".py"))
    rows = re.findall(r"\| ((?:`\w+`,? ?)+) \|$", PAGES["promises.md"].read_text(), re.MULTILINE)
    names = re.findall(r"\w+", " ".join(rows))
    assert len(names) > 20
    assert [name for name in names if not re.search(rf"\b{name}\(|cmocka_unit_test\({name}\)", tests)] == []
