"""`query` and `scheduler_id` on the routes and in SQL. tests/store has the language itself."""

import pytest


@pytest.mark.parametrize(
    ("path", "query", "ids"),
    [
        ("/v1/search", "user7@example.com", ["r7"]),
        ("/v1/search", "result.sent:true worker:mailer-1", ["twice"]),
        ("/v1/unfinished", "state:waiting -id:u1", ["u2", "u0"]),
        ("/v1/attempts", "state:retrying attempts:>2", ["twice"]),
    ],
)
def test_each_route_takes_a_query_and_a_scheduler(api, path, query, ids):
    assert [row["id"] for row in api.json(path, query=query)] == ids
    assert api.json(path, query=query, scheduler_id="none") == []
    reply = api.get(path, query=f'{query} "x')
    assert reply.status_code == 400
    assert f"at character {len(query) + 2}" in reply.text


def test_the_console_applies_a_query_or_says_where_it_is_wrong(api):
    assert "r7" in api.get("/console", query="user7@example.com").text
    assert "r7" not in api.get("/console", query="user8@example.com").text
    reply = api.get("/console", query="a (b")
    assert (reply.status_code, "at character 3" in reply.text) == (400, True)


@pytest.mark.parametrize(
    ("table", "query", "ids"),
    [("jobs", "id:r7", ["r7"]), ("unfinished_jobs", "-state:waiting", ["twice"])],
)
def test_sql_selects_by_a_query(api, table, query, ids):
    keys = f"select value from json_each(query_matches(:text, 10, '{table}'))"
    sql = f"select id from {table} where seq in ({keys})"
    assert api.json("/history.json", sql=sql, text=query, _shape="arrayfirst") == ids


def test_a_query_that_runs_out_of_time_gives_no_rows(api):
    reply = api.get("/history.json", sql="select query_matches('-error:x', 1000)", _timelimit=1)
    assert (reply.status_code, "took too long" in reply.text) == (400, True)
