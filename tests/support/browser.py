"""Real Chromium, in a zone that is not UTC."""

import asyncio

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import program
from tests.support.waiting import PATIENCE_SECONDS

expect.set_options(timeout=PATIENCE_SECONDS * 1000)
# A page lives for a moment, so a frame of its own and optimised scripts would not pay off.
_THRIFTY = (
    "--disable-features=RenderDocument,BackForwardCache,PaintHolding",
    "--disable-gpu",
    "--js-flags=--no-opt --single-threaded",
)
_WINDOW = {"width": 1280, "height": 720}


@pytest.fixture(scope="session")
def _chromium():
    with sync_playwright() as playwright:
        loop = asyncio.get_running_loop()
        shell = program("chromium-headless-shell")
        yield playwright.chromium.launch(executable_path=shell, args=_THRIFTY), loop
        asyncio._set_running_loop(loop)


@pytest.fixture(scope="module")
def browser(_chromium):
    """Playwright's event loop is set aside between modules, so that others can start their own."""
    chromium, loop = _chromium
    asyncio._set_running_loop(loop)
    yield chromium
    for context in chromium.contexts:
        context.close()
    asyncio._set_running_loop(None)


@pytest.fixture(scope="module")
def context(browser):
    context = browser.new_context(
        timezone_id="Asia/Tokyo", locale="ja-JP", permissions=["clipboard-read", "clipboard-write"]
    )
    context.set_default_timeout(PATIENCE_SECONDS * 1000)
    return context


@pytest.fixture
def page(context):
    """A tab that fails its test if a script throws, or if it asks for anything from outside.

    A module's tests take turns in it, since a new tab is a new process.
    """
    problems = []
    page = context.pages[0] if context.pages else context.new_page()
    listeners = {
        "pageerror": lambda error: problems.append(error),
        "dialog": lambda dialog: (problems.append(dialog), dialog.dismiss()),
        "request": lambda r: r.url.startswith("http://127.0.0.1:") or problems.append(r.url),
    }
    for event, listener in listeners.items():
        page.on(event, listener)
    yield page
    page.goto("about:blank")
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    page.unroute_all(behavior="ignoreErrors")
    page.set_viewport_size(_WINDOW)
    page.emulate_media(color_scheme="light")
    assert not problems
