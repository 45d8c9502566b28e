from benchmarks import page
from benchmarks.cases import HEADLINE, SWEEP
from benchmarks.frames import FRAMES
from benchmarks.run import CASES


def row(text, name):
    return next(line for line in text.splitlines() if line.startswith(f"| `{name}` |"))


def test_the_performance_page_shows_the_recorded_results():
    text = page.PAGE.read_text()
    assert page.with_tables(text) == text
    assert list(page.recorded("results")) in (list(CASES), list(HEADLINE | SWEEP))
    assert list(page.recorded("frames")) == list(FRAMES)
    recorded = {
        name for file in ("results", "frames", "deformable") for name in page.recorded(file)
    }
    assert all("; no time is recorded |" in row(text, name) for name in CASES.keys() - recorded)
    assert all(f"| `{name}` |" in text for name in [*CASES, *page.recorded("models")])
