"""Times whole models in FP16 beside their peers, and records each under its name.

    python -m benchmarks.models [CASE...] [--sweep] --torch-python PYTHON [--folder DIR]
    python -m benchmarks.models yolov8n_frame --model yolov8n.onnx --photo street.jpg \\
        --stock stock.engine --no-streams --plan chain

Engines share a timing cache. They are built one at a time, since builders disturb each other's
timing; from a cache that holds their layers already, --builders can be raised.
With --folder, a later run reuses the exports and stock's engines, and --steps can run apart:
`prepare` needs no GPU.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks import timing
from benchmarks.jobs import in_parallel
from benchmarks.model_cases import CASES, HEADLINE, NAMES, SWEEP, Case
from benchmarks.model_steps import STREAMS, Steps
from trtsurgeon.builder.plans import PLANS

STEPS = ("prepare", "build", "check", "measure")
GIVEN = {
    "model": "an ONNX file in place of the export with random weights",
    "photo": "the frame for a given model",
    "stock": "stock's engine of the same file, in place of building it",
    "stock_streams": f"the same with {STREAMS} auxiliary streams",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=", ".join(NAMES))
    add("--sweep", action="store_true", help="add other families, sizes and batches")
    add("--torch-python", help="a Python with torch, ultralytics and transformers")
    for name, what in GIVEN.items():
        add(f"--{name.replace('_', '-')}", action="append", metavar="[CASE=]FILE", help=what)
    add("--no-streams", action="store_true", help="build stock without auxiliary streams only")
    add("--plan", choices=PLANS, help="of our engine; the sweep and yolo_build take the chain")
    add("--timing-cache", type=Path, help="one to start from and add to")
    add("--optimization-level", type=int, help="for both sides")
    add("--builders", type=int, default=1, help="how many work at once")
    add("--folder", type=Path, help="where exports and engines are kept")
    add("--steps", nargs="+", choices=STEPS, default=STEPS)
    add("-o", "--output", type=Path, default=Path("benchmarks/models.json"))
    return parser


def chosen_cases(options: argparse.Namespace) -> dict[str, Case]:
    """With the files that are given. One without a case's name is for all that it can serve."""
    if unknown := set(options.cases) - NAMES.keys():
        raise ValueError(f"There is no case '{min(unknown)}'. The cases are {', '.join(NAMES)}.")
    names = [*(options.cases or HEADLINE), *(SWEEP if options.sweep else ())]
    cases = {NAMES[name]: CASES[NAMES[name]] for name in names}
    for field in GIVEN:
        for text in getattr(options, field) or ():
            name, _, rest = text.partition("=")
            file = Path(rest if name in CASES else text).resolve()
            if not file.is_file():
                raise ValueError(f"{file} is not a file.")
            fit = [n for n in cases if (n == name or name not in CASES) and _takes(cases[n], field)]
            if not fit:
                raise ValueError(f"None of the chosen cases can take {text} as its {field}.")
            if field != "photo" and len(fit) > 1:
                raise ValueError(f"Say which case {text} is for, as in {fit[0]}={text}.")
            cases |= {n: replace(cases[n], **{field: file}) for n in fit}  # type: ignore[arg-type]
    return cases


def _takes(case: Case, field: str) -> bool:
    if field == "model":
        return case.peer is not None
    return case.model is not None if field == "photo" else case.has_stock and not case.times_build


def run(steps: Steps, wanted: list[str], builders: int, output: Path) -> list[str]:
    """The cases that came through."""
    ready = list(steps.cases)
    if "prepare" in wanted:
        ready = list(in_parallel(steps.prepare, ready))
    if "build" in wanted:
        engines = {name: steps.engines_to_build(name) for name in ready}
        built: set[str] = set()
        # A build that is timed runs alone, and first, so that the others gain from its timings.
        for is_timed, workers in ((True, 1), (False, builders)):
            names = (name for name in ready if steps.cases[name].times_build == is_timed)
            jobs = [engine for name in names for engine in engines[name]]
            built.update(in_parallel(steps.build, jobs, workers))
        ready = [name for name in ready if built.issuperset(engines[name])]
    if "check" in wanted:
        ready = list(in_parallel(steps.check, ready))
    for name in ready if "measure" in wanted else ():
        timing.record(output, steps.measure(name), list(NAMES))
    return ready


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    try:
        cases = chosen_cases(options)
    except ValueError as error:
        parser.error(str(error))
    with tempfile.TemporaryDirectory() as temporary:
        root = (options.folder or Path(temporary)).resolve()
        root.mkdir(parents=True, exist_ok=True)
        cache = (options.timing_cache or root / "timing.cache").resolve()
        settings = options.optimization_level, options.plan, not options.no_streams
        steps = Steps(cases, root, cache, options.torch_python, *settings)
        ready = run(steps, options.steps, options.builders, options.output.resolve())
    return int(len(ready) < len(cases))


if __name__ == "__main__":
    sys.exit(main())
