"""What goes wrong around a command: the disk, permissions, signals and other runs."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import trtsurgeon
from tests.support.commands import finish, folder_content, start
from tests.support.graphs import export, f32, parse, run, save
from trtsurgeon.files import atomic_write, atomic_writes, taking_turns
from trtsurgeon.runners.child import describe_engine
from trtsurgeon.runners.process import TensorRtProcess
from trtsurgeon.runtime.engine_files import find_engine
from trtsurgeon.runtime.host_code import holds_host_library
from trtsurgeon.runtime.loading import EngineFile
from trtsurgeon.state import STATE_FILE, last_state

pytestmark = pytest.mark.heavy

X = {"x": f32([[-2, 3]])}


def with_weights(name="model.onnx", weight=1.0):
    """A model with 80 kB of external weights."""
    text = "(float[1,2] x) => (float[1,10000] y) { a = LeakyRelu(x) y = MatMul(a, w) }"
    model = parse(text, w=np.full((2, 10_000), weight))
    onnx.save(model, name, save_as_external_data=True, location=f"{name}.weights")
    return name


def all_but_the_record():
    """A failed build changes the record of the last step, and nothing else."""
    return {path: data for path, data in folder_content().items() if path != STATE_FILE}


@pytest.fixture
def scratch(tmp_path_factory, monkeypatch):
    """The commands' folder for temporary files, which they must leave empty."""
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setenv("TMPDIR", str(folder))
    yield folder
    assert not list(folder.glob("trtsurgeon-*"))


@pytest.mark.parametrize(
    ("line", "room", "message"),
    [
        ("replace model.onnx", 50_000, "no room for model.surgeon.onnx"),
        ("build --runtime rtx", 50_000, "point TMPDIR to a larger disk"),
        ("build --runtime rtx --embed-plugins", 1_000_000, "no room for model.engine"),
    ],
)
def test_a_full_disk_keeps_the_earlier_files(line, room, message, scratch):
    trtsurgeon.replace(with_weights())
    Path("model.engine").write_text("earlier")
    before = all_but_the_record()
    assert message in finish(start(*line.split(), file_size=room), 4)
    assert all_but_the_record() == before


def test_a_read_only_folder(tmp_path_factory):
    with_weights()
    before, elsewhere = folder_content(), tmp_path_factory.mktemp("elsewhere") / "out.onnx"
    Path().chmod(0o555)
    try:
        for command in ("replace", "build"):
            assert "is read-only. Choose another with -o" in finish(start(command, "model.onnx"), 2)
        assert "name the files in the next command" in finish(
            start("replace", "model.onnx", "-o", elsewhere), 0
        )
    finally:
        Path().chmod(0o755)
    assert folder_content() == before
    assert onnx.load(elsewhere).graph.node[0].domain == "trtsurgeon"


def test_weights_that_may_not_be_read():
    Path(f"{with_weights()}.weights").chmod(0)
    assert "weights cannot be read" in finish(start("replace", "model.onnx"), 2)


@pytest.mark.parametrize(
    ("stop", "code", "message"),
    [
        (lambda command, builder: os.killpg(command, signal.SIGINT), 130, "Interrupted"),
        (lambda command, builder: os.kill(command, signal.SIGTERM), 143, ""),
        (lambda command, builder: os.kill(builder, signal.SIGSEGV), 2, "crashed on this model"),
        (lambda command, builder: os.kill(builder, signal.SIGKILL), 4, "lack of memory"),
    ],
    ids=["ctrl-c", "terminated", "crash", "killed"],
)
def test_a_build_that_is_stopped_keeps_the_earlier_files(stop, code, message, scratch):
    trtsurgeon.replace(export("variants/fasterrcnn_op11_slim")[0])
    Path("model.engine").write_text("earlier")
    before = all_but_the_record()
    command = start("build", "--runtime", "rtx")
    assert command.stderr.readline().startswith("Building")
    builder = int(Path(f"/proc/{command.pid}/task/{command.pid}/children").read_text())
    stop(command.pid, builder)
    assert message in finish(command, code)
    assert all_but_the_record() == before
    assert last_state().failed_build
    assert not Path(f"/proc/{builder}").exists()


def abort(session, file):
    os.abort()


def test_a_crash_on_an_engine_blames_the_engine():
    message = r"crashed on a\.engine .* may be damaged"
    with TensorRtProcess("rtx") as process, pytest.raises(trtsurgeon.BadInput, match=message):
        process.call(abort, EngineFile(Path("a.engine")))


def test_a_writer_that_is_killed_leaves_no_draft():
    script = """if True:
        import os, pathlib, trtsurgeon.files
        with trtsurgeon.files.atomic_write(pathlib.Path("file")) as file:
            file.write(bytes(100_000))
            os.kill(os.getpid(), 9)"""
    try:
        os.close(os.open(".", os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("This file system has no files without a name.")
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert not folder_content()


def test_writing_where_every_file_needs_a_name(monkeypatch):
    monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY)  # as kernels that lack it read the flag
    with atomic_write(Path("file")) as file:
        file.write(b"old")
    with pytest.raises(trtsurgeon.MachineLacks), atomic_write(Path("file")) as file:
        assert len(folder_content()) == 2
        raise OSError(errno.ENOSPC, "No space left on device")
    assert folder_content() == {Path("file"): b"old"}


def test_a_model_is_never_left_beside_the_weights_of_another(monkeypatch):
    model, weights, rename = Path("model"), Path("weights"), Path.replace

    def rename_until_the_model(draft, target):
        if target == model:
            raise KeyboardInterrupt
        return rename(draft, target)

    model.write_text("old")
    monkeypatch.setattr(Path, "replace", rename_until_the_model)
    with pytest.raises(KeyboardInterrupt), atomic_writes(model, weights) as files:
        files[1].write(b"new")
    assert folder_content() == {weights: b"new"}


def test_two_runs_in_one_folder_take_turns():
    sources = [with_weights(f"{weight}.onnx", weight) for weight in (1.0, 2.0)]
    with taking_turns(Path()):
        commands = [start("replace", source, "-o", "out.onnx") for source in sources]
        assert all("Waiting for another run" in command.stderr.readline() for command in commands)
        assert not Path("out.onnx").exists()
    for command in commands:
        finish(command, 0)
    # Whichever came last, the model, its weights and the record of the step are all its own.
    assert trtsurgeon.compare().verdict == "pass"
    assert len(folder_content()) == 7


def test_a_record_that_came_with_the_folder_vouches_for_no_engine(tmp_path_factory, monkeypatch):
    engine = trtsurgeon.build(with_weights(), runtime="rtx").engine
    assert find_engine(engine, None, False)[0].trusted
    monkeypatch.chdir(shutil.copytree(".", tmp_path_factory.mktemp("copy") / "folder"))
    assert last_state().engine.is_of(engine)
    assert not find_engine(engine, None, False)[0].trusted
    assert find_engine(engine, None, True)[0].trusted


@pytest.mark.parametrize("embedded", [False, True])
def test_only_a_trusted_engine_may_hold_a_library(embedded):
    trtsurgeon.replace(with_weights())
    engine = trtsurgeon.build(runtime="rtx", embed_plugins=embedded).engine
    assert holds_host_library(engine.read_bytes()) == embedded
    if embedded:
        with (
            TensorRtProcess("rtx") as process,
            pytest.raises(trtsurgeon.BadInput, match="add --trust-engine"),
        ):
            process.call(describe_engine, EngineFile(engine, trusted=False))


@pytest.mark.parametrize("victim", ["model.onnx", "model.onnx.weights", "earlier.engine"])
def test_a_timing_cache_overwrites_no_other_file(victim):
    trtsurgeon.replace(with_weights())
    trtsurgeon.build(None, "earlier.engine", runtime="rtx")
    before = all_but_the_record()
    with pytest.raises(trtsurgeon.BadInput, match="is not a timing cache"):
        trtsurgeon.build(runtime="rtx", timing_cache=victim)
    assert all_but_the_record() == before


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_result_that_is_printed_to_a_full_disk(flags):
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "trtsurgeon", "replace", with_weights(), *flags]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 4
    assert "no room for the printed result" in done.stderr
    assert "Traceback" not in done.stderr


def test_paths_with_spaces_and_accents():
    Path("mes modèles").mkdir()
    for file in Path().glob(f"{with_weights('détecteur 1.onnx')}*"):
        shutil.move(file, "mes modèles")
    np.savez("entrée à.npz", **X)
    source = "mes modèles/détecteur 1.onnx"
    rewritten = trtsurgeon.replace(source).output
    assert trtsurgeon.compare(inputs="entrée à.npz").verdict == "pass"
    assert trtsurgeon.build(runtime="rtx").engine == Path("mes modèles/détecteur 1.engine")
    restored = trtsurgeon.restore(rewritten, "à nouveau.onnx").output
    np.testing.assert_array_equal(run(restored, X)["y"], run(source, X)["y"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_the_record_of_the_last_step_survives_an_editor(encoding):
    trtsurgeon.replace(with_weights("é.onnx"))
    state = Path(".trtsurgeon.json")
    text = state.read_text().replace("\\u00e9", "é").replace("\n", "\r\n")
    state.write_bytes(text.encode(encoding))
    assert trtsurgeon.compare().reference == Path("é.onnx")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("}", ""),
        ('"source": {', '"source": null, "other": {'),
        ('"model.surgeon.onnx": "', '"model.onnx.weights": "'),
        ('"engine": null', '"engine": ""'),
    ],
)
def test_a_damaged_record_is_named_and_named_files_do_not_need_it(old, new):
    trtsurgeon.replace(save(parse("(float[1,2] x) => (float[1,2] y) { y = LeakyRelu(x) }")))
    state = Path(".trtsurgeon.json")
    state.write_text(state.read_text().replace(old, new))
    with pytest.raises(trtsurgeon.BadInput, match=r"is damaged\. Delete it"):
        trtsurgeon.compare()
    assert trtsurgeon.compare("model.onnx", "model.surgeon.onnx").verdict == "pass"
