"""Which plan `build` keeps. The GPU's part is played by stand-ins."""

import importlib
import json
import logging
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

import trtsurgeon
from tests.support.graphs import save
from tests.support.lowering import TARGETS, job_for, lowered
from tests.support.random_networks import Map, Network, random_network
from trtsurgeon.builder import engines, plans
from trtsurgeon.builder.chain_maps import wrong_map
from trtsurgeon.builder.plans import Memory, Steps, choose_plan, keep_fastest
from trtsurgeon.cli import main
from trtsurgeon.errors import BadInput, MachineLacks
from trtsurgeon.ops.cpu import on_cpu
from trtsurgeon.runtime.build_settings import BuildSettings
from trtsurgeon.runtime.machine import Gpu

ENGINE, HALF = Path("model.engine"), BuildSettings(fp16=True)
SHAPE = (1, 3, 32, 32)


class Machine:
    """An engine's file holds the name of its plan. A time that is an error is raised."""

    def __init__(self, unbuilt=(), fault=None, chained=9, target="11", **times):
        self.unbuilt, self.fault, self.chained, self.times = unbuilt, fault, chained, times
        self.target, self.built, self.checked = TARGETS[target], [], 0

    def make(self, settings, path):
        self.built.append(name := "streams" if settings.aux_streams else settings.plan)
        if name in self.unbuilt:
            raise BadInput(f"No {name}.")
        path.write_text(name)
        chained = self.chained if name == "chain" else 0
        return SimpleNamespace(has_chains=bool(chained), target=self.target)

    def check(self, made, path):
        self.checked += 1
        if isinstance(self.fault, Exception):
            raise self.fault
        return self.fault

    def time(self, path):
        if isinstance(taken := self.times[path.read_text()], Exception):
            raise taken
        return taken

    def race(self, memory=None):
        self.outcome = keep_fastest(HALF, ENGINE, Steps(self.make, self.check, self.time), memory)
        return ENGINE.read_text()


@pytest.mark.parametrize(
    ("times", "winner"),
    [
        ({"chain": 200, "tensorrt": 500}, "chain"),
        ({"chain": 400, "tensorrt": 500, "streams": 450}, "chain"),
        ({"chain": 480, "tensorrt": 500, "streams": 450}, "streams"),
        ({"chain": 900, "tensorrt": 500, "streams": 520}, "tensorrt"),
    ],
)
def test_the_fastest_is_kept_and_streams_are_tried_where_they_could_win(times, winner):
    machine = Machine(**times)
    assert machine.race() == winner
    assert machine.built == list(times)
    assert [entry.median_us for entry in machine.outcome.times] == list(times.values())


def test_no_streams_are_tried_where_tensorrt_has_none():
    machine = Machine(target="8.5", chain=900, tensorrt=500)
    assert (machine.race(), machine.built) == ("tensorrt", ["chain", "tensorrt"])


@pytest.mark.parametrize(
    "trouble",
    [{"unbuilt": ["chain"]}, {"fault": "Wrong."}, {"fault": BadInput("Crash.")}, {"chain": BadInput("Crash.")}],
)  # fmt: skip
def test_a_chain_that_fails_is_never_kept_and_is_tried_again(trouble):
    memory = Memory(Path("winner.json"))
    machine = Machine(**{"chain": 1, "tensorrt": 500, "streams": 600} | trouble)
    assert machine.race(memory) == "tensorrt"
    assert machine.outcome.times[0].rejected.endswith(("No chain.", "Wrong.", "Crash."))
    assert Machine(chain=1, tensorrt=500).race(memory) == "chain"


def test_a_right_chain_is_kept_where_tensorrt_cannot_build():
    assert Machine(["tensorrt"], chain=200).race() == "chain"


def test_where_nothing_can_be_timed_tensorrts_plan_is_kept():
    machine = Machine(chain=BadInput("Bad inputs."), tensorrt=BadInput("Bad inputs."))
    assert machine.race() == "tensorrt"
    assert [bool(entry.rejected) for entry in machine.outcome.times] == [True, False]


def test_with_no_right_plan_the_earlier_engine_stays():
    ENGINE.write_text("earlier")
    with pytest.raises(BadInput, match="No tensorrt"):
        Machine(["tensorrt"], "Wrong.", chain=200).race()
    assert ENGINE.read_text() == "earlier"


def test_a_model_with_nothing_to_chain_is_built_once():
    machine = Machine(chained=0)
    machine.race()
    assert (len(machine.built), machine.checked) == (1, 0)


def test_the_user_hears_of_plan_chain_before_the_wait(caplog):
    machine, heard = Machine(chain=200, tensorrt=500), []
    make = machine.make
    machine.make = lambda *arguments: heard.append(caplog.text) or make(*arguments)
    with caplog.at_level(logging.WARNING):
        machine.race()
    assert "--plan chain spares" in heard[1]


@pytest.mark.parametrize("winner", ["chain", "tensorrt", "streams"])
def test_the_winner_alone_is_built_the_next_time(winner):
    memory, times = Memory(Path("winner.json")), {"chain": 500, "tensorrt": 500, "streams": 500}
    assert Machine(**times | {winner: 450}).race(memory) == winner
    again = Machine()
    assert (again.race(memory), again.built, again.outcome.remembered) == (winner, [winner], True)
    assert again.checked == (winner == "chain")


def test_a_remembered_chain_that_is_wrong_with_new_weights_is_not_kept():
    memory = Memory(Path("winner.json"))
    Machine(chain=200, tensorrt=500).race(memory)
    assert Machine(fault="Wrong.", tensorrt=500, streams=600).race(memory) == "tensorrt"


@pytest.mark.parametrize(
    "text", ["", "[]", "{}", '{"plan": "x", "aux_streams": 9, "median_us": 1}']
)
def test_a_damaged_memory_costs_only_a_race(text):
    Path("winner.json").write_text(text)
    assert Machine(chain=200, tensorrt=500).race(Memory(Path("winner.json"))) == "chain"


def test_the_memory_goes_by_architecture_and_machine_and_not_by_weights(monkeypatch):
    def key(model, settings=HALF, tensorrt="TensorRT 10.3"):
        return Memory.of(job_for(model).model, settings, tensorrt)

    model, retrained = (random_network(1, count=1, shape=SHAPE) for _ in range(2))
    filters = next(tensor for tensor in retrained.graph.initializer if len(tensor.dims) == 4)
    filters.raw_data = bytes(len(filters.raw_data))
    first = key(model)
    assert key(retrained) == first
    assert key(random_network(1, count=1, shape=(2, *SHAPE[1:]))) != first
    assert key(model, BuildSettings(True, ("Conv*",))) != first
    assert key(model, tensorrt="TensorRT 11.1") != first
    with_gpu(monkeypatch, (8, 7))
    assert key(model) != first


def with_gpu(monkeypatch, capability):
    gpu = capability and Gpu("Card", capability, (13, 0))
    monkeypatch.setattr(plans, "find_gpu", lambda: gpu)
    monkeypatch.setattr(plans, "why_it_cannot_run", lambda runtime: None if gpu else "No GPU.")


def test_without_a_gpu_nothing_is_timed(monkeypatch):
    with_gpu(monkeypatch, None)
    assert [choose_plan(plan, True, "rtx") for plan in (None, "chain")] == ["tensorrt", "chain"]
    with pytest.raises(MachineLacks, match=r"No GPU.*--plan chain"):
        choose_plan("fastest", True, "rtx")


def test_turing_gets_no_chain(monkeypatch):
    with_gpu(monkeypatch, (7, 5))
    assert plans.lacks_chains()
    with pytest.raises(MachineLacks, match=r"8\.0 or later"):
        choose_plan("chain", True, "tensorrt")


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ({"plan": "chain"}, "Add --fp16"),
        ({"plan": "best"}, "Choose"),
        ({"aux_streams": 8}, "0 to 7"),
    ],
)
def test_bad_options(options, cure):
    with pytest.raises(BadInput, match=cure):
        trtsurgeon.build(save(random_network(0, count=1, shape=SHAPE)), **options)


@pytest.mark.parametrize(
    ("spoil", "is_right"),
    [
        (lambda maps: maps, True),
        (lambda maps: np.roll(maps, 1, 3), False),
        (lambda maps: maps * np.nan, False),
        (lambda maps: maps[:, 1:], False),
    ],
)
def test_a_chain_is_judged_by_its_maps(spoil, is_right):
    def fresh():
        return job_for(random_network(2, ["c2f"], 1, shape=SHAPE)).model

    def run(model, feeds):
        run_plan = on_cpu(lowered(model, fp16=True, plan="chain").model, "the plan")
        return [{name: spoil(maps) for name, maps in run_plan(f).items()} for f in feeds]

    ends = lowered(fresh(), fp16=True, plan="chain").chain_ends
    fault = wrong_map(fresh, BuildSettings(True, plan="chain"), TARGETS["rtx"], ends, run)
    assert fault is None if is_right else ends[0] in fault


@pytest.fixture
def gpu(monkeypatch):
    """`build` itself, with engines that hold their plan's name, and fixed times and verdicts."""
    command = importlib.import_module("trtsurgeon.commands.build")
    state = SimpleNamespace(verdict="pass", maps=None, times={"chain": 200.0, "tensorrt": 500.0})

    def call(process, function, request=None):
        if request is None:
            return "10.3.0"
        request.engine.write_text(request.settings.plan)
        return []

    def bench(engine, **_):
        return SimpleNamespace(timing=SimpleNamespace(median_us=state.times[engine.read_text()]))

    with_gpu(monkeypatch, (8, 6))
    monkeypatch.setattr(engines.TensorRtProcess, "call", call)
    monkeypatch.setattr(command, "pick_runtime", lambda wanted: "tensorrt")
    monkeypatch.setitem(vars(trtsurgeon), "bench", bench)
    monkeypatch.setitem(
        vars(trtsurgeon), "compare", lambda *_, **__: SimpleNamespace(verdict=state.verdict)
    )
    monkeypatch.setattr(command, "wrong_map", lambda *_: state.maps)
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    return state


def build(*words):
    result = CliRunner().invoke(main, ["build", "model.onnx", *words], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize(("reason", "is_named"), [("There is no GPU.", True), (None, False)])
def test_an_untimed_half_build_names_the_chain(gpu, monkeypatch, reason, is_named):
    for module in ("builder.plans", "cli.plan_printing"):
        monkeypatch.setattr(f"trtsurgeon.{module}.why_it_cannot_run", lambda runtime: reason)
    save(random_network(0, ["residual"], 1, shape=SHAPE))
    assert ("--plan chain" in build("--fp16")) == is_named


def test_build_reports_its_plan_and_remembers_it(gpu):
    model = random_network(0, ["residual"], 1, shape=SHAPE)
    save(model)
    convolutions = sum(node.op == "Conv" for node in job_for(model).model.graph.nodes)
    assert "chain 200 us, tensorrt 500 us" in build("--fp16")
    found = json.loads(build("--fp16", "--json"))
    assert (found["plan"], found["plan_remembered"], found["plan_times"]) == ("chain", True, [])
    assert found["convolutions"] == found["chained_convolutions"] == convolutions
    assert not json.loads(build("--fp16", "--json", "--no-timing-cache"))["plan_remembered"]
    for words in (["--fp16", "--plan", "tensorrt"], []):
        found = json.loads(build(*words, "--json"))
        assert (found["plan"], found["chained_convolutions"]) == (ENGINE.read_text(), 0)


@pytest.mark.parametrize(
    ("verdict", "maps", "kept"),
    [("differ", None, "tensorrt"), ("inconclusive", "Wrong.", "tensorrt"), ("inconclusive", None, "chain")],
)  # fmt: skip
def test_the_maps_decide_only_where_compare_cannot(gpu, verdict, maps, kept):
    save(random_network(0, ["residual"], 1, shape=SHAPE))
    gpu.verdict, gpu.maps = verdict, maps
    assert ("chain was not kept" in build("--fp16")) == (kept != "chain")
    assert ENGINE.read_text() == kept


@pytest.mark.parametrize(("int8_us", "remark"), [(500, "FP16 is faster"), (100, "INT8 is faster")])
def test_int8_is_timed_against_fp16(gpu, int8_us, remark):
    net = Network(0)
    filters = np.round(40 * net.weights(8, 3, 3, 3)).astype(np.int8)
    step = 0.05, np.int8(0)
    x = net.op("DequantizeLinear", net.op("QuantizeLinear", net.input, *step), *step)
    save(
        net.model(
            Map(net.op("Conv", x, net.op("DequantizeLinear", filters, *step)), 8), shape=SHAPE
        )
    )
    gpu.times["tensorrt"] = int8_us
    assert remark in build()
    assert ENGINE.read_text() == "tensorrt"
    assert "INT8 was not timed" in build("--plan", "tensorrt")


def test_turing_builds_tensorrts_plan_by_default(gpu, monkeypatch):
    with_gpu(monkeypatch, (7, 5))
    save(random_network(0, ["residual"], 1, shape=SHAPE))
    assert json.loads(build("--fp16", "--json"))["plan_times"] == []
    assert ENGINE.read_text() == "tensorrt"
