import itertools
import shutil
from pathlib import Path

import pytest

SCREENSHOTS = Path(__file__).parents[2] / "build" / "screenshots"
# The browser reaches nothing but loopback.
FLAGS = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "These tests need `chromium` on PATH. On Debian: sudo apt-get install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def page(browser, ui, request):
    """Leaves a screenshot in build/screenshots if the test fails."""
    page = browser.new_page(base_url=ui.url, viewport={"width": 1600, "height": 1000})
    page.set_default_timeout(120_000)
    failed = request.session.testsfailed
    yield page
    if request.session.testsfailed > failed:
        page.screenshot(path=SCREENSHOTS / f"{request.node.name}.png")
    page.close()


@pytest.fixture
def see(page, request):
    """Opens a page, waits for each text on it, and leaves a screenshot."""
    numbers = itertools.count(1)

    def see(address, *texts):
        page.goto(address)
        for text in texts:
            page.get_by_text(text).first.wait_for()
        # Only for the picture: the graph's colours come after its names.
        page.wait_for_timeout(5000 if "asset-groups" in address else 300)
        page.screenshot(path=SCREENSHOTS / f"{request.node.name}-{next(numbers)}.png")

    return see
