"""The `keel` command."""

import base64
import io
import json
import subprocess
import zipfile

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import keel
from support import export, package, with_unknown_operators

COMMANDS = ["run", "info", "bench", "check", "backends"]
X, IDS = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4), np.array([4, 0, 2])


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(5, 4), nn.Linear(4, 2)

    def forward(self, x, ids):
        return {"scores": self.head(x + self.table(ids)), "next": ids + 1}


@pytest.fixture(scope="module")
def scorer():
    """The saved model, and its outputs for X and IDS."""
    module, rows = Scorer(), {0: Dim("rows", max=64)}
    inputs = torch.tensor(X), torch.tensor(IDS)
    expected = {name: value.detach().numpy() for name, value in module(*inputs).items()}
    return export(module, *inputs, dynamic_shapes=(rows, rows)), expected


@pytest.fixture
def cli(keel_command, scorer, tmp_path, monkeypatch):
    """Runs the command in a folder that holds m.pt2, x.npy and ids.npy, and checks its exit status."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.pt2").write_bytes(scorer[0])
    np.save("x.npy", X)
    np.save("ids.npy", IDS)

    def run(arguments, status=0):
        result = subprocess.run([keel_command, *arguments.split()], capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result

    return run


def assert_saved(expected):
    with np.load("out.npz") as saved:
        assert list(saved) == list(expected)
        for name, value in expected.items():
            np.testing.assert_allclose(saved[name], value, atol=1e-6, strict=True)


class TestUsage:
    def test_help(self, cli):
        assert all(command in cli("--help").stdout for command in COMMANDS)
        assert cli("--version").stdout == f"keel {keel.__version__}\n"
        for command in COMMANDS:
            assert cli(f"{command} --help").stdout.startswith(f"usage: keel {command}")

    @pytest.mark.parametrize(
        "arguments",
        ["", "fly", "run", "run a b", "run m.pt2 -i", "run m.pt2 --profile", "run m.pt2 -t 0", "run m.pt2 --json=1"],
    )
    def test_a_mistake_is_status_2(self, cli, arguments):
        result = cli(arguments, status=2)
        assert "--help" in result.stderr and not result.stdout

    @pytest.mark.parametrize(
        ("arguments", "words"),
        [
            ("info absent.pt2", "absent.pt2"),
            ("run m.pt2 --device abacus", "abacus"),
            ("run m.pt2 -i y=x.npy", "no input named 'y'; it has 'x', 'ids'"),
            ("run m.pt2 -i x=x.npy", "'ids' is missing"),
            ("run m.pt2 -i x=x.npy -i x=x.npy", "'x' is given twice"),
            ("run m.pt2 -i x.npy -i ids.npy -i x.npy", "too many"),
            ("run m.pt2 -i x=absent.npy", "absent.npy"),
            ("run m.pt2 -i ids.npy -i x.npy", "float32"),
            ("run m.pt2 -o absent/out.npz", "cannot write"),
            ("run m.pt2 -o out.npy", "has 2 outputs"),
        ],
    )
    def test_a_failure_is_status_1(self, cli, arguments, words):
        assert words in cli(arguments, status=1).stderr


class TestRun:
    def test_the_stored_examples_are_summarised(self, cli, scorer):
        assert "next: int64 [3]  min 1  max 5  mean 3\n  [5, 1, 3]\n" in cli("run m.pt2").stdout
        scores, _ = json.loads(cli("run m.pt2 --json --threads=1").stdout)["outputs"]
        assert (scores["name"], scores["shape"]) == ("scores", [3, 2])
        np.testing.assert_allclose(scores["first_values"], scorer[1]["scores"].ravel(), atol=1e-6)

    def test_stored_examples_are_found_under_keys_of_any_kind(self, cli, tmp_path):
        given = {key: torch.full([1], i) for i, key in enumerate([None, 0, 0.5, (1, 2), (1, (3,))])}
        (tmp_path / "keys.pt2").write_bytes(export(lambda given: torch.cat(list(given.values())), given))
        assert "[0, 1, 2, 3, 4]" in cli("run keys.pt2").stdout

    @pytest.mark.parametrize(
        "inputs",
        ["-i ids=ids.npy -i x=x.npy", "-i x.npy -i ids.npy", "-i named.npz", "-i a=b.npz", "-i x=named.npz -i ids.npy"],
    )
    def test_ways_to_name_inputs(self, cli, scorer, inputs):
        np.savez_compressed("named.npz", ids=IDS, x=X)
        np.savez("a=b.npz", X, IDS)
        assert not cli(f"run m.pt2 {inputs} -o out.npz").stdout
        assert_saved(scorer[1])

    def test_a_named_array_is_read_whatever_lies_beside_it(self, cli, scorer):
        others = {"labels": np.array(["cat", "dog"]), "notes": np.array([{}]), "phases": X * 1j}
        np.savez("all.npz", **others, x=X, ids=IDS)
        with zipfile.ZipFile("all.npz", "a", zipfile.ZIP_BZIP2) as archive:
            archive.writestr("README.txt", "not an array")
        cli("run m.pt2 -i x=all.npz -i ids=all.npz -o out.npz")
        assert_saved(scorer[1])
        assert "labels.npy" in cli("run m.pt2 -i all.npz", status=1).stderr

    def test_models_inputs_and_outputs_go_through_pipes(self, keel_command, cli, tmp_path):
        module, x = nn.Linear(300, 500), torch.randn(400, 300)
        (tmp_path / "wide.pt2").write_bytes(export(module, x))
        np.save("x.npy", x.numpy())
        script = f"cat wide.pt2 | '{keel_command}' run /dev/stdin -i input=<(cat x.npy) -o /dev/stdout"
        result = subprocess.run(["bash", "-c", script], capture_output=True, check=True)
        np.testing.assert_allclose(np.load(io.BytesIO(result.stdout))["output"], module(x).detach(), atol=1e-5)

    @pytest.mark.parametrize("action", ["check", "info", "bench --runs 1"])
    def test_every_command_reads_a_model_from_a_pipe(self, keel_command, action):
        saved = export(nn.Linear(300, 500), torch.randn(2, 300))
        command = [keel_command, *action.split(), "/dev/stdin"]
        assert subprocess.run(command, input=saved, capture_output=True, check=True).stdout
        damaged = subprocess.run(command, input=saved[:1000], capture_output=True, check=False)
        assert damaged.returncode == 1 and b"/dev/stdin: " in damaged.stderr

    @pytest.mark.parametrize("name", ["out.csv", "out.json", "out.pt", "out.npy.gz"])
    def test_a_suffix_of_another_format_is_refused(self, cli, tmp_path, name):
        assert ".npz or a .npy" in cli(f"run m.pt2 -o {name}", status=2).stderr
        assert not (tmp_path / name).exists()

    def test_a_suffix_may_be_in_capitals(self, cli):
        assert "has 2 outputs" in cli("run m.pt2 -o OUT.NPY", status=1).stderr

    @pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
    def test_versions_byte_orders_and_memory_orders(self, cli, scorer, version):
        with open("x.npy", "wb") as file:
            np.lib.format.write_array(file, np.asfortranarray(X.astype(">f4")), version)
        assert not cli("run m.pt2 -i x.npy -i ids.npy -o out.npz").stderr
        assert_saved(scorer[1])

    @pytest.mark.parametrize("ids_dtype", ["int32", "uint8", ">u4", "uint64"])
    def test_dtypes_are_converted(self, cli, scorer, ids_dtype):
        np.savez("in.npz", x=X.astype(np.float64), ids=IDS.astype(ids_dtype))
        assert "converted input 'x' from float64 to float32" in cli("run m.pt2 -i in.npz -o out.npz").stderr
        assert_saved(scorer[1])

    @pytest.mark.parametrize(
        ("x", "ids", "words"),
        [
            (X.astype(np.float64) * 1e300, IDS, "does not fit float32"),
            (X, np.array([2**63, 0, 0], np.uint64), "does not fit int64"),
            (X.astype(np.complex64), IDS, "complex64"),
            (X.astype("m8[s]"), IDS, "'<m8[s]'"),
            (X.astype(object), IDS, "'|O'"),
            (np.zeros(3, "f4,f4"), IDS, "records"),
            (X, IDS + 10, "14"),
        ],
    )
    def test_a_failure_leaves_the_output_file_as_it_was(self, cli, tmp_path, x, ids, words):
        np.savez("in.npz", x=x, ids=ids)
        (tmp_path / "out.npz").write_text("precious")
        files = sorted(tmp_path.iterdir())
        assert words in cli("run m.pt2 -i in.npz -o out.npz", status=1).stderr
        assert (tmp_path / "out.npz").read_text() == "precious" and sorted(tmp_path.iterdir()) == files

    def test_every_dtype_and_odd_shapes_are_saved(self, cli, tmp_path):
        tensors = [torch.tensor([[0, 1], [1, 1]]).to(getattr(torch, name)) for name in keel._dtypes.BY_NAME]
        tensors += [torch.tensor(float("nan")), torch.zeros(0, 3)]
        (tmp_path / "m.pt2").write_bytes(export(lambda *xs: xs, *tensors))
        outputs = json.loads(cli("run m.pt2 -o out.npz --json").stdout)["outputs"]
        arrays = [(x.float() if x.dtype == torch.bfloat16 else x).numpy() for x in tensors]
        assert_saved({output["name"]: array for output, array in zip(outputs, arrays, strict=True)})
        assert outputs[-2]["nan_count"] == 1

    def test_one_output_as_npy_through_a_link(self, cli, tmp_path):
        (tmp_path / "m.pt2").write_bytes(export(lambda x: x.add_(1) * 2, torch.tensor(X)))
        (tmp_path / "link.npy").symlink_to("x.npy")
        cli("run m.pt2 -o link.npy")
        np.testing.assert_array_equal(np.load("x.npy"), (X + 1) * 2)


class TestInfo:
    def test_a_runnable_model(self, cli):
        text = cli("info m.pt2").stdout
        assert all(words in text for words in ["to 64, 4]", "ids.shape[0]", "120 B in 3 tensors", "arena", "nothing"])
        described = json.loads(cli("info m.pt2 --json").stdout)
        assert [port["name"] for port in described["inputs"] + described["outputs"]] == ["x", "ids", "scores", "next"]
        assert described["weights"]["bytes"] == 120 and described["plan"]["steps"] > 0
        assert "matmul" in cli("info m.pt2 --ir").stdout

    def test_unsupported_operators(self, cli, tmp_path):
        (tmp_path / "m.pt2").write_bytes(export(with_unknown_operators("first", "second", "first"), torch.ones(2)))
        assert "elsewhere.first.default  2 uses" in cli("info m.pt2").stdout
        assert len(json.loads(cli("info m.pt2 --json").stdout)["unsupported"]) == 2
        for arguments in ("run m.pt2", "info m.pt2 --ir"):
            assert "elsewhere.second" in cli(arguments, status=1).stderr

    def test_training_mode(self, cli, tmp_path):
        (tmp_path / "m.pt2").write_bytes(export(nn.BatchNorm1d(4), torch.tensor(X)))
        text = cli("info m.pt2").stdout
        assert ".eval()" in text and "running_mean" in text

    def test_backends(self, cli):
        assert cli("backends").stdout.startswith("cpu")
        listed = json.loads(cli("backends --json").stdout)["backends"]
        assert [backend["name"] for backend in listed if backend["is_available"]] == keel.backends()


class TestMethods:
    @pytest.fixture(autouse=True)
    def _archive(self, cli, tmp_path):
        x = torch.tensor(X)
        (tmp_path / "two.pt2").write_bytes(package({"negate": (torch.neg, x), "norm": (nn.BatchNorm1d(4), x)}))

    def test_each_command_takes_one(self, cli):
        cli("run two.pt2 --method negate -i x.npy -o y.npy")
        np.testing.assert_array_equal(np.load("y.npy"), -X)
        assert json.loads(cli("check two.pt2 --method norm --json").stdout)["passed"]
        assert json.loads(cli("bench two.pt2 --method=norm --runs 2 --json").stdout)["runs"] == 2
        assert "neg" in cli("info two.pt2 --method negate --ir").stdout

    @pytest.mark.parametrize("arguments", ["run", "bench", "check", "info --ir", "info --method absent"])
    def test_a_missing_one_is_an_error_that_lists_them(self, cli, arguments):
        assert "'negate', 'norm'" in cli(f"{arguments} two.pt2", status=1).stderr

    def test_info_shows_them_all(self, cli):
        text = cli("info two.pt2").stdout
        assert "Method negate\n" in text and "Method norm, which uses state" in text
        described = json.loads(cli("info two.pt2 --json").stdout)
        assert {each["name"]: each["uses_state"] for each in described["methods"]} == {"negate": False, "norm": True}
        assert {"name": "norm.running_mean", "dtype": "float32", "shape": [4], "bytes": 16} in described["state"]
        chosen = json.loads(cli("info two.pt2 --method norm --json").stdout)
        assert len(chosen["methods"]) == 1 and chosen["inputs"] == described["methods"][1]["inputs"]


class TestBench:
    def test_latency_profile_and_trace(self, cli, tmp_path):
        assert all(words in cli("bench m.pt2 --runs 3 --profile").stdout for words in ["p99", "GFLOP/s", "head"])
        report = json.loads(cli("bench m.pt2 --runs 3 --profile --trace trace.json --json").stdout)
        latencies = list(report["latency_ms"].values())
        assert report["runs"] == 3 and latencies == sorted(latencies)
        assert any(step["module"] == "head" and step["flops"] >= 2 * 3 * 4 * 2 for step in report["steps"])
        names = [event["name"] for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]]
        assert names.count("run") == 3 and "head" in names

    def test_the_profile_marks_reference_kernels(self, cli, tmp_path):
        (tmp_path / "m.pt2").write_bytes(export(lambda x: (x.softmax(0), torch.igamma(x, x)), torch.ones(4)))
        assert "on reference kernels" in cli("bench m.pt2 --runs 1 --profile").stdout
        steps = json.loads(cli("bench m.pt2 --runs 1 --profile --json").stdout)["steps"]
        assert {step["node"]: step["is_reference"] for step in steps} == {"softmax": False, "igamma": True}

    def test_each_run_starts_from_the_same_inputs(self, cli, tmp_path):
        (tmp_path / "m.pt2").write_bytes(export(lambda x, i: x[i.add_(1)], torch.ones(2), torch.tensor([0])))
        assert json.loads(cli("bench m.pt2 --runs 5 --json").stdout)["runs"] == 5


class TestCheck:
    @staticmethod
    def save_with_outputs(path, stored):
        archive = io.BytesIO()
        np.savez(archive, stored)
        extra = {"keel_outputs.npz.base64": base64.b64encode(archive.getvalue()).decode()}
        path.write_bytes(export(lambda x: x * 2, torch.tensor(X), extra_files=extra))

    def test_against_the_reference(self, cli):
        report = json.loads(cli("check m.pt2 --json").stdout)
        assert report["passed"] and [each["against"] for each in report["comparisons"]] == ["reference"] * 2

    def test_against_stored_outputs(self, cli, tmp_path):
        self.save_with_outputs(tmp_path / "m.pt2", X * 2.002)
        assert "FAILED  pytorch" in cli("check m.pt2", status=1).stdout
        assert "ok      pytorch" in cli("check m.pt2 --tolerance 2e-3").stdout
        assert "pytorch" not in cli("check m.pt2 -i x.npy").stdout

    @pytest.mark.parametrize("stored", [X * np.nan, X.T * 2])
    def test_nan_and_another_shape_never_pass(self, cli, tmp_path, stored):
        self.save_with_outputs(tmp_path / "m.pt2", stored)
        assert not json.loads(cli("check m.pt2 --json --tolerance 100", status=1).stdout)["passed"]
