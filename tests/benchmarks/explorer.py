"""The explorer at 100 and at 10,000 records, in headless Chromium. Times are of the processor."""

import statistics
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from tests.benchmarks import progress, scaled
from tests.diagrams.browser import browser_page
from tests.support.explored import long_talk

DRAWN = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def measure(browser, rounds, file):
    progress(f"a conversation of {rounds:,} rounds")
    outcome = long_talk(rounds)
    started = time.process_time()
    file.write_text(outcome.to_html(), encoding="utf-8")
    written = time.process_time() - started

    page = browser.new_page(viewport={"width": 1440, "height": 900})
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def busy():
        """Milliseconds that the page's thread has worked, once the next frame is drawn."""
        page.evaluate(DRAWN)
        metrics = session.send("Performance.getMetrics")["metrics"]
        return 1000 * next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime")

    page.goto(file.as_uri())
    times = [busy()]
    for _ in range(scaled(60, 20)):
        page.keyboard.press("ArrowLeft")
        times.append(busy())
    step = statistics.median(after - before for before, after in pairwise(times))
    print(
        f"{len(outcome.records):>6,} records: {file.stat().st_size / 1e6:.2f} MB, written in {written:.2f} s, "
        f"opens in {times[0]:.0f} ms, a step takes {step:.1f} ms"
    )
    return step


def main():
    with tempfile.TemporaryDirectory() as folder, browser_page() as page:
        long_talk(1).to_html()  # a machine is drawn once in a process
        short, long = (
            measure(page.context.browser, rounds, Path(folder, "run.html")) for rounds in (16, 1_666)
        )
    print(f"a step at 10,000 records takes {long / short:.1f} times as long as one at 100")


if __name__ == "__main__":
    main()
