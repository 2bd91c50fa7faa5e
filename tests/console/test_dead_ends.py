"""Pages that could leave a reader stuck lead on instead."""

import pytest
from playwright.sync_api import expect

from tests.support import Hoofprint
from tests.support.history import finish, seed


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dead_ends")
    family = {"parent_queue": "emails", "parent_id": "top", "root_queue": "emails"}
    child = family | {"root_id": "top", "trace_id": "top", "execution_depth": 1}
    no_stack = '["NoneType: None\\n"]'
    records = [
        finish("good", **child),
        finish("bad", state="Failed", last_error="Card declined", **child),
        finish("top", state="Failed", last_error="child failed", stacktrace=no_stack),
    ]
    seed(folder / "history.db", records)
    with Hoofprint(folder, "serve") as hoofprint:
        yield hoofprint


def test_a_failed_parent_leads_to_the_cause(console, page):
    page.goto(f"{console.url}/job?queue=emails&id=top")
    error = page.get_by_role("region", name="Error")
    expect(error).to_contain_text("child failed")
    expect(error).not_to_contain_text("NoneType")

    error.get_by_role("link", name="Failures in its flow").click()

    expect(page.locator("tbody tr")).to_have_count(2)
    expect(page.locator("tbody")).to_contain_text("Card declined")


def test_a_guessed_address_does_not_blame_the_database(console, page):
    assert page.goto(f"{console.url}/jobs").status == 404
    expect(page.get_by_role("alert")).to_have_text("There is no page at this address.")
