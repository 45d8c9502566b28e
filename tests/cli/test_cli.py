import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import trtsurgeon
from tests.support.graphs import ROOT, parse, save
from trtsurgeon.cli import main
from trtsurgeon.files import atomic_write
from trtsurgeon.rules.driver import KINDS
from trtsurgeon.runtime import machine

LEAKY = "(float[1,2] x) => (float[1,2] y) { y = LeakyRelu(x) }"


def cli(line, code=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stdout if code in (0, 1, 3) or "--json" in line else result.stderr


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(machine, "find_gpu", lambda: None)


def test_the_three_commands_without_a_gpu(no_gpu):
    subprocess.run([sys.executable, ROOT / "samples" / "four_ops.py", "model.onnx"], check=True)
    printed = cli("replace model.onnx")
    assert all(word in printed for word in ("SurgeonRoiAlign", "Kept:", "model.surgeon.onnx"))
    assert "FP16 in" in cli("build --fp16")
    assert "model.engine was not run" in cli("compare")
    result = json.loads(cli("compare --json"))
    assert (result["verdict"], result["engine_ran"]) == ("pass", False)
    assert "no NVIDIA GPU" in cli("compare model.onnx model.engine", 4)


@pytest.mark.parametrize("file", ["model.onnx", "model.surgeon.onnx", "model.engine"])
def test_stale_files_are_refused(file):
    save(parse(LEAKY))
    cli("replace model.onnx")
    cli("build --runtime rtx")
    Path(file).write_bytes(Path(file).read_bytes() + b"\x32\0")
    assert f"{file} has changed" in cli("compare", 2)
    if file.endswith("onnx"):
        assert "Run `trtsurgeon replace model.onnx` again" in cli("build", 2)


def test_exit_codes_and_json_errors():
    save(parse(LEAKY))
    save(parse(LEAKY.replace("LeakyRelu", "Neg")), "other.onnx")
    assert "FAIL" in cli("compare model.onnx other.onnx", 1)
    assert "trtsurgeon replace" in json.loads(cli("build --json", 2))["error"]
    assert "Choose from" in cli("replace model.onnx --only nmz", 2)
    assert "--add-nms" in cli("replace model.onnx --iou-threshold 0.5", 2)
    save(parse("(float[0] x) => (float[0] y) { y = Relu(x) }"), "empty.onnx")
    assert "INCONCLUSIVE" in cli("compare empty.onnx empty.onnx", 3)


def test_no_tensorrt(monkeypatch):
    monkeypatch.setattr(machine, "installed_runtimes", list)
    save(parse(LEAKY))
    cli("replace model.onnx")
    cli("restore model.surgeon.onnx -o plain.onnx")
    assert "pip install tensorrt" in cli("build", 4)


def test_only_skip_and_dry_run():
    save(parse(LEAKY))
    for flags, count in (("--only LeakyRelu,nms", 1), ("--only nms", 0), ("--skip leaky_relu", 0)):
        assert (
            len(json.loads(cli(f"replace model.onnx --dry-run --json {flags}"))["replaced"])
            == count
        )
    assert [path.name for path in Path().iterdir()] == ["model.onnx"]


def test_names_are_text():
    model = parse(LEAKY)
    model.graph.node[0].name = "[red]a[/oops]\x1b[2J:smile:"
    save(model)
    assert r"[red]a[/oops]\x1b[2J:smile:" in cli("replace model.onnx")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (parse(LEAKY).SerializeToString()[:30], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"PK\x03\x04", "PyTorch checkpoint"),
        (b"ftrt....", "TensorRT engine"),
        (parse(LEAKY, opset=6).SerializeToString(), "opset 6"),
        (
            parse("(float x) => (float y) { a = Add(x, y) y = Relu(a) }").SerializeToString(),
            "cycle",
        ),
        (parse("(float x) => (float y) { y = Relu(a) }").SerializeToString(), "nothing produces"),
        (None, "is a folder"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_model(content, message):
    Path("model.onnx").mkdir() if content is None else Path("model.onnx").write_bytes(content)
    assert message in cli("replace model.onnx", 2)
    assert len(list(Path().iterdir())) == 1


def test_an_interrupted_write_leaves_the_old_file():
    Path("file").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(Path("file")) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"file": "old"}


def test_help_has_examples_and_imports_nothing_heavy():
    assert all(f"  trtsurgeon {name}" in cli(f"{name} --help") for name in main.commands)
    assert all(kind in cli("replace --help") for kind in KINDS)
    heavy = ("numpy", "onnx", "tensorrt", "polygraphy", "rich")
    for words in (["--help"], ["build", "--help"]):
        command = [sys.executable, "-X", "importtime", "-m", "trtsurgeon", *words]
        imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert "click" in imported
        assert not any(name in imported for name in heavy)


def test_the_manual_lists_every_kind():
    page = (ROOT / "docs" / "commands.md").read_text()
    assert [kind for kind in KINDS if f"`{kind}`" not in page] == []


def test_a_command_takes_only_its_own_options():
    with pytest.raises(TypeError, match="unexpected keyword argument 'score_threshold'"):
        trtsurgeon.quantize("model.onnx", "photos", score_threshold=0.5)
