"""The code in the README and in docs/ runs, and the links and names in them exist."""

import os
import re
import sys

import pytest

from programs import BUILD, ROOT, assert_passes_silently, run

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)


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
    "exporting.md": """
import torch, keel, transformers, warnings
warnings.simplefilter("ignore")
module, x = torch.nn.Linear(2, 2), torch.ones(3, 2)
torch.jit.trace(module, x).save("m.pt")
sizes = dict(vocab_size=9, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)
bert = transformers.BertModel(transformers.BertConfig(**sizes))
tokenizer = lambda text, **_: {name: torch.ones(1, 7).long() for name in ("input_ids", "attention_mask")}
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


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python") and page != "README.md"])
def test_python(page, tmp_path):
    run_python_of(page, tmp_path)


def test_the_readme_from_a_model_to_a_c_program(tmp_path):
    run_python_of("README.md", tmp_path)
    (tmp_path / "main.c").write_text(blocks("README.md", "c")[0])
    run("cmake", "--install", BUILD, "--prefix", tmp_path)
    (library,) = tmp_path.glob("**/libkeel.so")
    paths = {
        "PATH": f"{tmp_path}/bin:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": library.parent,
        "PKG_CONFIG_PATH": library.parent / "pkgconfig",
    }
    (commands,) = (block for block in blocks("README.md", "sh") if "main.c" in block)
    printed = run("sh", "-ec", commands, cwd=tmp_path, env=os.environ | paths).split()[:2]
    script = "import keel, numpy; print(*keel.load('m.pt2')(numpy.ones((1, 4), 'f'))[0])"
    expected = run(sys.executable, "-c", script, cwd=tmp_path).split()
    assert list(map(float, printed)) == pytest.approx(list(map(float, expected)), rel=1e-5)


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
    first, *others = (block.replace("#include <keel.h>", "") for block in blocks("c-api.md", "c"))
    (tmp_path / "main.c").write_text(C_SETTING.replace("FIRST", first).replace("OTHERS", "".join(others)))
    (tmp_path / "m.pt2").symlink_to(ROOT / "examples/digits.pt2")
    run("cc", "main.c", f"-I{ROOT}/include", f"-L{BUILD}", "-lkeel", f"-Wl,-rpath,{BUILD}", cwd=tmp_path)
    assert run(tmp_path / "a.out", cwd=tmp_path) == "10"


@pytest.mark.parametrize("page", PAGES)
def test_what_a_page_names_exists(page):
    text = PAGES[page].read_text()
    for link in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (PAGES[page].parent / link).exists()
    for path in re.findall(r"`((?:src|tests|bench|examples|tools|cli)/[\w./-]+)`", text):
        assert (ROOT / path).exists()
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"(?:`|^)make ([a-z][\w-]+)", text, re.MULTILINE)) <= set(targets)
    for script in re.findall(r"BENCH=(\w+)", text):
        assert (ROOT / f"bench/{script}.py").exists()


def test_each_promise_names_real_tests():
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.[cp]*") if path.suffix in (".c", ".py"))
    rows = re.findall(r"\| ((?:`\w+`,? ?)+) \|$", PAGES["promises.md"].read_text(), re.MULTILINE)
    names = re.findall(r"\w+", " ".join(rows))
    assert len(names) > 20
    assert [name for name in names if not re.search(rf"\b{name}\(", tests)] == []
