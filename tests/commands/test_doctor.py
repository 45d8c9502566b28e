"""What `doctor` says on each kind of machine."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import trtsurgeon
from trtsurgeon.cli import main
from trtsurgeon.diagnose import self_test
from trtsurgeon.runtime import machine, packages
from trtsurgeon.runtime.architectures import compiled_for, compiled_with, covers

H100 = machine.Gpu("H100", (9, 0), (13, 0))
OLD_H100 = machine.Gpu("H100", (9, 0), (12, 2))
ORIN = machine.Gpu("Orin", (8, 7), (12, 6))


@pytest.fixture
def pretend(monkeypatch):
    def set_up(gpu, architectures="87-real,90", cuda=12060, installed=(), runtimes=("tensorrt",)):
        records = f"\0trtsurgeon-architectures:{architectures}\0trtsurgeon-cuda:{cuda}\0"
        Path("library").write_text(records)
        monkeypatch.setattr(machine, "library_path", lambda: Path("library"))
        monkeypatch.setattr(machine, "find_gpu", lambda: gpu)
        monkeypatch.setattr(machine, "installed_runtimes", lambda: list(runtimes))
        monkeypatch.setattr(packages, "is_jetson", lambda: gpu is ORIN)
        monkeypatch.setattr(packages, "is_installed", lambda name: name in installed)

    return set_up


def doctor(*flags, code=4):
    result = CliRunner().invoke(main, ["doctor", *flags], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stdout


def test_python_that_starts_in_a_clone_finds_the_installed_library(monkeypatch):
    installed = Path("site-packages/trtsurgeon/lib/libtrtsurgeon_plugins.so").absolute()
    installed.parent.mkdir(parents=True)
    installed.touch()
    monkeypatch.setattr(trtsurgeon, "__path__", ["clone/trtsurgeon"])
    monkeypatch.syspath_prepend(installed.parents[2])
    assert machine.library_path() == installed


def test_without_a_gpu(monkeypatch):
    monkeypatch.setattr(machine, "find_gpu", lambda: None)
    library = Path(doctor("--library-path", code=0).strip())
    assert b"trtsurgeon-cuda:%d0%d0\0" % compiled_with(library) in library.read_bytes()
    assert compiled_for(library)
    result = json.loads(doctor("--json"))
    check = next(c for c in result["runtimes"] if c["name"] == "rtx")
    assert check["cannot_build"] is None
    assert "no NVIDIA GPU" in check["cannot_run"]


def test_the_card_that_rtx_refuses(pretend):
    pretend(H100)
    assert "`pip install tensorrt`" in machine.why_it_cannot_run("rtx")
    assert machine.why_it_cannot_run("tensorrt") is None


@pytest.mark.parametrize(
    ("architecture", "covered"),
    [
        ("80-real", "80 86 89"),
        ("86-real", "86 89"),
        ("87-real", "87"),
        ("80", "80 86 87 89 90 100 103"),
        ("90-virtual", "90 100 103"),
        ("100a", "100"),
        ("100f-real", "100 103"),
        ("90a-virtual", "90"),
    ],
)
def test_which_cards_an_architecture_covers(architecture, covered):
    cards = (75, 80, 86, 87, 89, 90, 100, 103)
    found = [card for card in cards if covers([architecture], divmod(card, 10))]
    assert found == list(map(int, covered.split()))


def test_it_names_the_cuda_the_architectures_and_a_card_outside_them(pretend):
    pretend(ORIN, "75-real,80-real", runtimes=["rtx"])
    printed = doctor()
    assert "Compiled with  CUDA 12.6" in printed
    assert "75-real, 80-real; this GPU is NOT covered" in printed
    assert "CUDAARCHS=87 pip install ." in printed


@pytest.mark.parametrize(
    ("gpu", "architectures", "cuda", "complaint"),
    [
        (ORIN, "87-real", 12060, None),
        (H100, "90-real", 12060, None),
        (OLD_H100, "90-real", 12060, None),
        (OLD_H100, "80", 12020, None),
        (OLD_H100, "80", 12060, "CUDAARCHS=90"),  # PTX that is newer than the driver
        (OLD_H100, "90-real", 13000, "compiled with CUDA 13.0, and this driver runs CUDA 12.2"),
        (machine.Gpu("T4", (7, 5), (11, 8)), "75", 12060, "Install a driver for CUDA 12"),
    ],
)
def test_the_driver_must_suit_the_librarys_cuda(pretend, gpu, architectures, cuda, complaint):
    pretend(gpu, architectures, cuda)
    reason = machine.why_it_cannot_run("tensorrt")
    assert complaint in reason if complaint else reason is None


@pytest.mark.parametrize(
    ("gpu", "line"),
    [
        (None, "`pip install tensorrt-rtx~=1.7"),
        (H100, "`pip install tensorrt`"),
        (OLD_H100, "`pip install tensorrt-cu12`"),
        (ORIN, "--system-site-packages"),
    ],
)
def test_the_line_that_installs_tensorrt(pretend, gpu, line):
    pretend(gpu, runtimes=[])
    assert line in doctor()
    with pytest.raises(trtsurgeon.MachineLacks, match=line):
        machine.pick_runtime(None)


def test_packages_for_the_wrong_cuda_or_for_both(pretend):
    pretend(OLD_H100, installed=["tensorrt-cu13-libs"])
    assert "&& pip install tensorrt-cu12`" in machine.why_it_cannot_build("tensorrt")
    pretend(H100, installed=["tensorrt-cu13-libs"])
    assert machine.why_it_cannot_build("tensorrt") is None
    pretend(H100, installed=["tensorrt-rtx-cu12-libs", "tensorrt-rtx-cu13-libs"], runtimes=["rtx"])
    assert "overwritten each other" in doctor()


def test_the_self_test_reports_the_step_that_fails(monkeypatch):
    monkeypatch.setattr(self_test, "_RECIPES", [self_test._Recipe("bad", "--no-such-flag", "")])
    (trial,) = self_test.run_trials("rtx", can_run=False, can_embed=True)
    assert trial.outcome == "FAILED"
    assert "`trtsurgeon replace model.onnx --no-such-flag` exited with 2" in trial.failure


@pytest.mark.slow
def test_without_a_gpu_the_self_test_builds_and_claims_no_pass(monkeypatch):
    monkeypatch.setattr(machine, "find_gpu", lambda: None)
    assert doctor("--self-test").count("built, not run") == 4


@pytest.mark.gpu
def test_the_self_test_passes():
    assert "FAILED" not in doctor("--self-test", code=0)
