"""Real Chromium, in a zone that is not UTC."""

import asyncio

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import program
from tests.support.waiting import PATIENCE_SECONDS

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


@pytest.fixture(scope="session")
def _chromium():
    with sync_playwright() as playwright:
        loop = asyncio.get_running_loop()
        yield playwright.chromium.launch(executable_path=program("chromium-headless-shell")), loop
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
    """A tab that fails its test if a script throws, or if it asks for anything from outside."""
    problems = []
    page = context.new_page()
    page.on("pageerror", problems.append)
    page.on("dialog", lambda dialog: (problems.append(dialog), dialog.dismiss()))
    page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or problems.append(r.url))
    yield page
    page.close()
    assert not problems
