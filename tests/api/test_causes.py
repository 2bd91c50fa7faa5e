"""/v1/facets and /v1/suspects. tests/history/ covers their methods."""

import pytest


def test_a_facet_counts_a_payload_path_over_a_search(api):
    reply = api.get("/v1/facets", field="data.format", query="name:export")
    exact = {"sampled": 0, "counted": 240, "matches": 240}
    assert reply.json() == [
        {"value": "csv", "count": 210} | exact,
        {"value": "xls", "count": 30} | exact,
    ]
    assert "hoofprint-note" not in reply.headers


def test_a_suspects_term_leads_to_its_jobs(api):
    reply = api.get("/v1/suspects", name="export")
    (suspect,) = reply.json()
    assert suspect["summary"] == "data.format = xls: 100% of failures, 0% of the rest"
    assert reply.headers["hoofprint-note"].startswith("Compared 30 jobs with 210 others")
    assert len(api.json("/v1/search", query=suspect["term"])) == 30


@pytest.mark.parametrize(
    ("parameters", "note"),
    [
        ({"name": "sync"}, "Nothing stands out."),
        ({"name": "sync", "selection": "Slow"}, "Nothing stands out."),
        ({"name": "export", "errored": "false"}, "No job of this search"),
        ({"name": "export", "offset": 1}, "Compared 30 jobs"),
    ],
)
def test_an_empty_list_of_suspects_says_why(api, parameters, note):
    reply = api.get("/v1/suspects", **parameters)
    assert reply.json() == []
    assert reply.headers["hoofprint-note"].startswith(note)


@pytest.mark.parametrize(
    ("route", "parameters", "message"),
    [
        ("/v1/facets", {"field": "tenant"}, "field takes a path such as data.customer.id"),
        ("/v1/facets", {"query": "(a"}, "never closed"),
        ("/v1/suspects", {"query": "(a"}, "never closed"),
        ("/v1/suspects", {"selection": "odd"}, "selection takes failed or slow"),
    ],
)
def test_a_malformed_parameter_is_explained(api, route, parameters, message):
    reply = api.get(route, **parameters)
    assert reply.status_code == 400
    assert message in reply.json()["error"]
