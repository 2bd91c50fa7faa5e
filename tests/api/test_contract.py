"""The routes, their canned queries, the OpenAPI file and the manual all say the same."""

import json
import re

import jsonschema
import openapi_spec_validator
import pytest

from datasette_plugins.api import ROUTES
from datasette_plugins.history.endpoints import ENDPOINTS
from datasette_plugins.site import read_metadata
from datasette_plugins.writing.writes import WRITES
from tests.support.processes import ROOT

QUERIES = read_metadata()["databases"]["history"]["queries"]
IN_PATH = {"incident_id": "1", "id": "twice", "trace_id": "small"}


@pytest.fixture(scope="module")
def openapi(api):
    return api.json("/v1/openapi.json")


def resolved(openapi, node):
    for key in node["$ref"].split("/")[1:] if "$ref" in node else ():
        node = openapi = openapi[key]
    return node


def taken(route, filters):
    return {name: v for name, v in filters.items() if name in ENDPOINTS[ROUTES[route]].takes}


def check(openapi, response, reply):
    schema = resolved(openapi, response)["content"]["application/json"]["schema"]
    jsonschema.validate(reply.json(), schema | {"components": openapi["components"]})


@pytest.mark.parametrize(("route", "name"), ROUTES.items())
@pytest.mark.parametrize(
    "filters", [{"since_ms": 1, "limit": 2}, {"queue": ["emails", "orders"], "state": "failed"}]
)
def test_a_canned_query_gives_the_rows_of_its_route(api, history, route, name, filters):
    filters = taken(route, filters | {"until_ms": history.start + 20_000_000})
    reply = api.get(route.format(**IN_PATH), **filters)
    expected = [reply.json()] if name in ("job", "incident") else reply.json()
    assert expected
    filters |= {key: value for key, value in IN_PATH.items() if f"{{{key}}}" in route}

    direct = api.json(f"/history/{name}.json", _shape="objects", **filters)
    for row in direct["rows"]:
        for column in QUERIES[name].get("json_columns", ()):
            row[column] = row[column] and json.loads(row[column])
    assert direct["rows"] == expected
    assert direct["truncated"] == ("next" in reply.links)
    assert api.get(f"/history/{name}.csv", **filters).links.keys() == reply.links.keys()


@pytest.mark.parametrize("name", ROUTES.values())
def test_a_canned_query_has_the_columns_of_its_row_type(api, name):
    columns = api.json("/history.json", sql=QUERIES[name]["sql"])["columns"]
    assert columns == ENDPOINTS[name].columns


def test_every_query_with_an_operation_has_an_endpoint():
    assert {name for name, query in QUERIES.items() if "operation" in query} == ENDPOINTS.keys()


@pytest.mark.parametrize("name", ROUTES.values())
def test_a_canned_query_opens_as_an_empty_form(api, name):
    page = api.get(f"/history/{name}")
    assert page.status_code == 200
    assert all(f'name="{parameter}"' in page.text for parameter in QUERIES[name]["params"])


@pytest.mark.parametrize("name", ROUTES.values())
def test_a_canned_query_still_works_in_the_sql_editor(api, history, name):
    given = {key: IN_PATH[key] for key in IN_PATH if f"{{{key}}}" in ENDPOINTS[name].path}
    given |= taken(
        ENDPOINTS[name].path, {"since_ms": 1, "until_ms": history.start + 1000, "limit": 2}
    )
    edited = api.json("/history.json", sql=QUERIES[name]["sql"], **given)
    assert edited["rows"] == api.json(f"/history/{name}.json", **given)["rows"] != []


@pytest.mark.parametrize("route", [*ROUTES, "/v1/instances"])
def test_a_route_refuses_each_filter_of_the_others_that_it_does_not_take(api, route):
    own = ENDPOINTS[ROUTES[route]].takes if route in ROUTES else ["instance"]
    others = {name for endpoint in ENDPOINTS.values() for name in endpoint.takes} - {*own, "limit"}
    assert others
    for name in others:
        reply = api.get(route.format(**IN_PATH), **{name: "1"})
        assert (reply.status_code, name in reply.json()["error"]) == (400, True), name


def test_a_canned_query_refuses_them_too(api):
    assert "does not take query" in api.get("/history/job_names.json", query="x").text


@pytest.mark.parametrize("name", ["search", "flow", "history_facets", "history_attempts"])
def test_a_canned_query_passes_over_the_parameters_of_datasette(api, name):
    given = {"trace_id": "7", "queue": "orders"}
    own = dict.fromkeys(("_search", "_sort", "_sort_desc", "_trace", "_filters", "_dl"), "0")
    path = f"/history/{name}.json"
    assert api.json(path, **given, **own)["rows"] == api.json(path, **given)["rows"]


def test_unrelated_flows_are_a_conflict_under_history_too(api):
    assert api.get("/history/flow.json", trace_id="7").status_code == 409


@pytest.mark.parametrize("format", ["", ".json", ".csv"])
def test_a_canned_query_explains_a_malformed_parameter(api, format):
    reply = api.get(f"/history/job_names{format}", state="done")
    assert reply.status_code == 400
    assert "state takes Completed or Failed" in reply.text


def test_the_openapi_file_is_valid_and_complete(openapi):
    openapi_spec_validator.validate(openapi)
    described = {path: item["get"] for path, item in openapi["paths"].items() if "get" in item}
    writes = {(m.upper(), path) for path, item in openapi["paths"].items() for m in item}
    assert {each for each in writes if each[0] != "GET"} == {
        (w.method, w.path) for w in WRITES.values()
    }
    del described["/v1/instances"]  # It has no canned query.
    assert {path: operation["operationId"] for path, operation in described.items()} == ROUTES
    for path, operation in described.items():
        names = {resolved(openapi, parameter)["name"] for parameter in operation["parameters"]}
        assert names == {*QUERIES[ROUTES[path]]["params"], "instance"}


@pytest.mark.parametrize("route", ROUTES)
def test_replies_match_the_openapi_file(api, openapi, route):
    responses = openapi["paths"][route]["get"]["responses"]
    reply = api.get(route.format(**IN_PATH), **taken(route, {"since_ms": 1}))
    assert reply.json()
    check(openapi, responses["200"], reply)
    refused = api.get(
        route.format(incident_id="x", id="none", trace_id="7"), limit="x", step_ms="x"
    )
    check(openapi, responses["default"], refused)


def test_a_conflict_matches_the_openapi_file(api, openapi):
    check(openapi, openapi["components"]["responses"]["Error"], api.get("/v1/flows/7"))


def test_the_manual_names_every_route_parameter_and_field(openapi):
    manual = (ROOT / "docs/api.md").read_text()
    schemas = openapi["components"]["schemas"].values()
    names = {field for schema in schemas for field in schema["properties"]}
    names |= {name for query in ROUTES.values() for name in QUERIES[query]["params"]}
    # Only code counts, and only a whole name: the word "valid" does not document `id`.
    code = " ".join(re.findall(r"`+([^`]+)`+", manual))
    assert names - set(re.findall(r"\w+", code)) == set()
    assert ROUTES.keys() - set(code.split()) == set()
