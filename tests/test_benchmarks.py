from benchmarks import page
from benchmarks.cases import HEADLINE, SWEEP
from benchmarks.frames import FRAMES
from benchmarks.run import CASES


def test_the_performance_page_shows_the_recorded_results():
    text = page.PAGE.read_text()
    assert page.with_tables(text) == text
    assert list(page.recorded("results")) in (list(CASES), list(HEADLINE | SWEEP))
    assert list(page.recorded("frames")) == list(FRAMES)
    assert all(f"| `{name}` |" in text for name in [*CASES, *page.recorded("models")])
