import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from damm.viewer import Server

expect.set_options(timeout=20_000)  # only a failure waits this long


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("the browser tests need `chromium` on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def page(browser):
    """Fails the test on an error in the page's script, on a breach of its policy, or on a request to anywhere else."""
    page, faults = browser.new_page(viewport={"width": 1280, "height": 720}), []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    own = ("http://127.0.0.1:", "file:", "data:", "blob:")
    page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
    yield page
    page.close()
    assert not faults


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def start(inspection, **options):
            server = stack.enter_context(Server(inspection.cache, **options))
            server.inspection = inspection
            return server

        yield start
