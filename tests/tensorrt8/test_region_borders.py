"""How TensorRT 8's fused regions get FP32 borders, against a stand-in for its builder."""

from itertools import product
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trtsurgeon import BadInput
from trtsurgeon.builder import building
from trtsurgeon.builder.building import BuildRequest, Draft, build_engine
from trtsurgeon.builder.timing_cache import TimingCache
from trtsurgeon.runtime.session import Session
from trtsurgeon.tensorrt8.borders import RegionBorders

CACHE = Path("timings")
REGION = "{ForeignNode[first...last]}"
TRT = SimpleNamespace(IAlgorithmSelector=object, float16="Half")
borders = st.tuples(*[st.sampled_from(["Half", "Float", "Int32"])] * 3)


def choose(selector, name, choices):
    layer = SimpleNamespace(name=name, num_inputs=2, num_outputs=1)
    algorithms = [
        SimpleNamespace(get_algorithm_io_info=[SimpleNamespace(dtype=t) for t in ends].__getitem__)
        for ends in choices
    ]
    return selector.select_algorithms(layer, algorithms)


def selected(name, choices, **half_regions):
    guard = RegionBorders(half_regions)
    return choose(guard.selector(TRT), name, choices), guard.rounded


def summary(name, types):
    """As 8.6 logs it."""
    return (
        "Engine Layer Information:\n"
        "Layer(CaskConvolution): c, Tactic: 0x1f, x (Half[1,8:8,4,4]) -> a (Half[1,8:8,4,4])\n"
        f"Layer(Myelin): {name}, Tactic: 0x0000000000000000, a ({types[0]}[1,8:8,4,4]), "
        f"(Unnamed Layer* 7) [Softmax]_output ({types[1]}[-1,4]) -> boxes ({types[2]}[3,4])"
    )


def timing(name, dtype):
    """As 8.6 logs it."""
    formats = f"{dtype}(3200,32,1), Bool(1024,1) -> {dtype}(400,4,4,1)"
    return [
        f"*************** Autotuning format combination: {formats} ***************",
        f"--------------- Timing Runner: {name} (Myelin[0x80000023])",
    ]


def were_kept(*messages, **half_regions):
    guard = RegionBorders(half_regions)
    for message in messages:
        guard.hear(message)
    return guard.were_kept()


@given(st.lists(borders, min_size=1))
def test_a_region_has_no_half_border_or_is_reported(choices):
    everything = list(range(len(choices)))
    exact = [place for place in everything if "Half" not in choices[place]]
    assert selected(REGION, choices) == ((exact, []) if exact else (everything, [REGION]))
    assert selected("conv", choices) == (everything, [])


@given(borders)
def test_the_log_shows_a_half_border(types):
    assert were_kept("Parsing", summary(REGION, types), "Done") == ("Half" not in types)
    assert were_kept(summary("conv", types))


@pytest.mark.parametrize(
    "message",
    [
        "Total Activation Memory: 0",
        "Engine Layer Information:",
        f"Engine Layer Information:\nLayer(Myelin): {REGION}, Tactic: 0, a[Half(4)] -> b[Half(4)]",
    ],
)
def test_a_log_in_another_form_shows_nothing(message):
    assert not were_kept(message)


@pytest.mark.parametrize(
    ("name", "half_regions", "may"),
    [
        (REGION, {"last": 3}, True),
        ("{ForeignNode[weights + first...(Unnamed Layer* 7) [Shuffle]]}", {"first": 4}, True),
        (REGION, {"last": 2}, False),  # something else was fused with it
        (REGION, {"las": 3}, False),
    ],
)
def test_a_region_that_is_half_throughout_may_have_half_borders(name, half_regions, may):
    places, rounded = selected(name, [["Float"] * 3, ["Half"] * 3], **half_regions)
    assert (places, rounded) == ([0, 1] if may else [0], [])
    assert were_kept(summary(name, ["Half"] * 3), **half_regions) == may


class Legacy(Session):
    """Its builder has one region, and takes the first of the types that it is left."""

    def __init__(self, monkeypatch, types, level=3, failing=None, compiles=True):
        self.trt, self.runtime, self.version, self.is_legacy = TRT, "tensorrt", "8.6.0", True
        self.errors, self.listeners, self.steps = [], [], []
        self.types, self.level, self.failing, self.compiles = types, level, failing, compiles
        monkeypatch.setattr(building, "why_it_cannot_build", lambda _: None)
        monkeypatch.setattr(building, "_draft", self.draft)

    def draft(self, *_):
        timings = SimpleNamespace(combine=lambda *_: None, serialize=self.saved)
        config = SimpleNamespace(
            algorithm_selector=None,
            builder_optimization_level=self.level,
            create_timing_cache=lambda data: None if data == b"junk" else timings,
            set_timing_cache=lambda *_, **__: True,
        )
        return Draft(self, None, None, config)

    def build_serialized_network(self, _, config):
        selector, choices = config.algorithm_selector, [[dtype] * 3 for dtype in self.types]
        assert config.builder_optimization_level or not selector, "level 0 offers it no choice"
        timed = [(REGION, dtype) for dtype in self.types] + [("{ForeignNode[other]}", "Half")]
        for listener, (name, dtype) in product(self.listeners, timed):
            for message in timing(name, dtype):
                listener(message)
        chosen = choices[choose(selector, REGION, choices)[0] if selector and self.compiles else 0]
        self.steps.append("selected" if selector else "free")
        if self.failing and (selector or "selected" not in self.failing):
            self.errors.append(f"Could not find any implementation for node {self.failing}.")
            return None
        for listener in self.listeners:
            listener(summary(REGION, chosen))
        return chosen[0].encode()

    def saved(self):
        self.steps.append("saved")
        return b"timings"

    def build(self, caches=True, name="a"):
        cache = TimingCache(CACHE, False) if caches else None
        request = BuildRequest(
            Path(), Path("a.engine"), name, half_tensors={"a"}, timing_cache=cache
        )
        return build_engine(self, request), request.engine.read_text()


@pytest.mark.parametrize(
    ("types", "caches", "steps"),
    [
        (["Float", "Half"], True, ["free", "saved"]),
        (["Half", "Float"], True, ["free", "saved", "selected", "saved"]),
        (["Half", "Float"], False, ["selected"]),
    ],
)
def test_a_build_without_the_selector_fills_the_cache(monkeypatch, types, caches, steps):
    session = Legacy(monkeypatch, types)
    assert session.build(caches) == ([], "Float")
    assert session.steps == steps


def tries_of(monkeypatch, types=("Half", "Float"), name="a"):
    session = Legacy(monkeypatch, types)
    assert session.build(name=name)[1] == "Float"
    return [step for step in session.steps if step != "saved"]


def test_a_build_that_needed_the_selector_starts_with_it_next_time(monkeypatch):
    for name in "ab":
        assert tries_of(monkeypatch, name=name) == ["free", "selected"]
    for name in "aba":
        assert tries_of(monkeypatch, name=name) == ["selected"]


def test_a_build_that_needed_no_selector_leaves_no_mark(monkeypatch):
    for _ in range(2):
        assert tries_of(monkeypatch, ["Float", "Half"]) == ["free"]
    assert list(Path().glob(f"{CACHE}*")) == [CACHE]


@pytest.mark.parametrize("content", [None, b"", b"junk"])
@pytest.mark.parametrize("first", ["a", "b"])
def test_a_cache_that_was_lost_is_filled_again(monkeypatch, content, first):
    tries_of(monkeypatch)
    CACHE.unlink() if content is None else CACHE.write_bytes(content)
    tries = [*tries_of(monkeypatch, name=first), *tries_of(monkeypatch)]
    assert tries.count("free") == len({first, "a"})


@pytest.mark.parametrize("lose", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_marks_beside_no_timings_are_not_trusted(monkeypatch, lose):
    tries_of(monkeypatch)
    lose(CACHE)
    assert tries_of(monkeypatch) == ["free", "selected"]


def test_marks_that_cannot_be_kept_cost_only_a_try(monkeypatch):
    Path(f"{CACHE}.trtsurgeon-builds").mkdir()
    for _ in range(2):
        assert tries_of(monkeypatch) == ["free", "selected"]


@pytest.mark.parametrize("level", [0, 3])
@pytest.mark.parametrize("caches", [True, False])
def test_a_region_that_would_round_is_refused(monkeypatch, level, caches):
    Path("a.engine").write_text("earlier")
    with pytest.raises(BadInput, match=r"would round .*first\.\.\.last.* without --fp16"):
        Legacy(monkeypatch, ["Half"], level).build(caches)
    assert Path("a.engine").read_text() == "earlier"


@pytest.mark.parametrize("caches", [True, False])
def test_level_0_gives_way_to_level_1_only_where_it_rounds(monkeypatch, caches):
    assert Legacy(monkeypatch, ["Float", "Half"], level=0).build(caches) == ([], "Float")
    (notice,), engine = Legacy(monkeypatch, ["Half", "Float"], level=0).build(caches)
    assert "built at level 1" in notice and engine == "Float"


def test_a_first_try_that_rounds_never_reaches_the_file(monkeypatch):
    Path("a.engine").write_text("earlier")
    with pytest.raises(BadInput):
        Legacy(monkeypatch, ["Half", "Float"], failing="that is selected").build()
    assert Path("a.engine").read_text() == "earlier"


@pytest.mark.parametrize(
    ("types", "failing", "tries", "is_half_only"),
    [
        (["Half"], REGION, 2, True),
        (["Float"], REGION, 2, False),
        (["Float", "Half"], REGION, 2, False),
        (["Half"], "conv", 1, False),
    ],
)
@pytest.mark.parametrize("compiles", [True, False])
def test_a_half_region_that_does_not_build_has_its_own_cure(
    monkeypatch, types, failing, tries, is_half_only, compiles
):
    session = Legacy(monkeypatch, types, failing=failing, compiles=compiles)
    with pytest.raises(BadInput) as failure:
        session.build()
    assert (len(session.steps), "without --fp16" in str(failure.value)) == (tries, is_half_only)
