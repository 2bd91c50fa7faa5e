"""Times as people type and paste them, in a browser in Tokyo."""

import pytest
from playwright.sync_api import expect

from collector.core.clock import HOUR
from tests.support import Console
from tests.support.history import finish, seed

NEW_YEAR = 1767225600000  # 2026-01-01T00:00:00Z


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    folder = tmp_path_factory.mktemp("time_fields")
    seed(folder / "history.db", [finish("1", NEW_YEAR)])
    with Console(folder) as hoofprint:
        yield hoofprint


@pytest.fixture
def since(console, page):
    """The From field, reached by keyboard."""
    page.goto(f"{console.url}/console")
    page.get_by_text("From… to…").press("Enter")
    page.keyboard.press("Tab")
    return page.get_by_label("From (JST)")


def paste(page, text):
    page.evaluate("text => navigator.clipboard.writeText(text)", text)
    page.keyboard.press("ControlOrMeta+v")


@pytest.mark.parametrize(
    ("text", "time_ms"),
    [
        ("2026-01-01T00:00:00.000Z", NEW_YEAR),
        (" 2026-01-01 00:00:07 UTC\n", NEW_YEAR + 7000),
        ("2026-01-01T05:30:00+05:30", NEW_YEAR),
        ("2026-01-01 09:00:00.250 JST", NEW_YEAR),
        ("2026-01-01 09:00", NEW_YEAR),
        ("2026-01-01", NEW_YEAR - 9 * HOUR),
        (str(NEW_YEAR), NEW_YEAR),
        (str(NEW_YEAR // 1000), NEW_YEAR),
    ],
)
def test_a_time_can_be_pasted(console, page, since, text, time_ms):
    paste(page, text)
    since.press("Enter")
    expect(page).to_have_url(f"{console.url}/console?since_ms={time_ms}")


@pytest.mark.parametrize("text", ["yesterday", "2026-01-01 10:00 PST", "2026-13-01"])
def test_what_cannot_be_read_is_said_and_not_guessed(console, page, since, text):
    paste(page, text)
    assert "Paste a time such as" in since.evaluate("field => field.validationMessage")
    with page.expect_navigation():
        page.get_by_label("To (JST)").focus()
        page.get_by_role("button", name="Apply").press("Enter")
    assert "_ms" not in page.url


def test_only_the_parts_that_differ_from_now_need_typing(page, since):
    # Change the hour: a month before a 31st, or a year before a leap day, may be no date.
    for key in ("Tab", "Tab", "Tab", "ArrowDown"):
        page.keyboard.press(key)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert "since_ms=" in page.url


def test_escape_returns_to_the_button(page, since):
    page.keyboard.press("Escape")
    expect(since).to_be_hidden()
    expect(page.get_by_text("From… to…")).to_be_focused()


def test_a_backward_range_is_said_and_can_be_turned(console, page):
    page.goto(f"{console.url}/console?since_ms={NEW_YEAR + HOUR}&until_ms={NEW_YEAR - HOUR}")
    expect(page.get_by_role("alert")).to_contain_text("ends before it starts")
    page.get_by_role("link", name="Swap its ends").click()
    expect(page.locator("a[data-row]")).to_have_text(["1"])
