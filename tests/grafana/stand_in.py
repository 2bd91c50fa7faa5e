"""What Grafana and Infinity do with a dashboard's JSON, as far as our dashboards rely on it."""

import json
import re
from urllib.parse import quote

from tests.support import ROOT

DASHBOARDS = {
    path.stem: json.loads(path.read_text())
    for path in sorted((ROOT / "grafana/dashboards").glob("*.json"))
}
PANELS = {
    f"{name}: {panel['title']}": panel
    for name, board in DASHBOARDS.items()
    for panel in board["panels"]
    if panel["type"] != "row"
}
_JSON_TYPES = {
    "string": (str,),
    "number": (int, float, type(None)),
    "timestamp_epoch": (int,),
}


class Verbatim(str):
    """A variable's custom value for All, which no format changes."""


def default_values(board):
    """The variables as a dashboard opens, except those that take a query to know."""
    values = {}
    for variable in board["templating"]["list"]:
        if "allValue" in variable:
            values[variable["name"]] = Verbatim(variable["allValue"])
        elif variable["type"] == "textbox":
            values[variable["name"]] = variable["current"]["value"]
    return values


def interpolate(text, values):
    """Expand `$name` and `${name:format}`. A list is the choice in a multi-value variable."""

    def expand(use):
        value = values[use["bare"] or use["name"]]
        if isinstance(value, Verbatim):
            return value
        if use["format"] == "percentencode":
            return quote(str(value), safe="")
        if isinstance(value, list):
            # Only PromQL takes a list without a format here.
            return {"json": json.dumps, None: _alternatives}[use["format"]](value)
        assert use["format"] in (None, "raw"), use[0]
        return str(value)

    return re.sub(r"\$(?:(?P<bare>\w+)|\{(?P<name>[\w.]+)(?::(?P<format>\w+))?\})", expand, text)


def _alternatives(names):
    patterns = [re.sub(r"[\\$^*{}\[\]+?.()|]", r"\\\g<0>", name) for name in names]
    return json.dumps(f"({'|'.join(patterns)})", ensure_ascii=False)[1:-1]


def infinity_rows(http, target, values):
    """Send an Infinity target's request, and take its columns from the reply."""
    assert (target["parser"], target["root_selector"]) == ("backend", "")
    parameters = [
        (parameter["key"], interpolate(parameter["value"], values).strip())
        for parameter in target["url_options"]["params"]
    ]
    reply = http.get(target["url"], params=parameters)
    assert reply.status_code == 200, f"{reply.url}: {reply.text}"
    for row in reply.json():
        for column in target["columns"]:
            value = row[column["selector"]]
            assert type(value) in _JSON_TYPES[column["type"]], (column, value)
            assert column["type"] != "timestamp_epoch" or value > 10**12, (column, value)
    return [{c["text"]: row[c["selector"]] for c in target["columns"]} for row in reply.json()]


def links(panel):
    """The URLs of a panel's series and cells."""
    config = panel["fieldConfig"]
    found = config["defaults"].get("links", []) + [
        link
        for override in config["overrides"]
        for item in override["properties"]
        if item["id"] == "links"
        for link in item["value"]
    ]
    return sorted({link["url"] for link in found})
