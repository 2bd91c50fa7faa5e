"""The dashboards' JSON, and imitations of the datasources, which run in Grafana's server.

Each datasource answers a panel's queries from a real server, in Grafana's data frames.
"""

import json
import math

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
METRIC_PANELS = [title for title, p in PANELS.items() if p["datasource"]["type"] == "prometheus"]
HISTORY_PANELS = [title for title in PANELS if title not in METRIC_PANELS]
# For each of Infinity's column types: the frame's type, and what the API may send besides null.
_TYPES = {
    "string": ("string", (str,)),
    "number": ("number", (int, float)),
    "timestamp_epoch": ("time", (int,)),
}
# What each parser and root selector makes of a reply's rows.
_ROOT_SELECTORS = {
    ("backend", ""): lambda rows: rows,
    ("jq-backend", 'if . == [] then [{"instance": "this collector"}] else . end'): (
        lambda rows: rows or [{"instance": "this collector"}]
    ),
}


def columns_of(panel):
    """The properties of a table's columns, by title."""
    return {
        override["matcher"]["options"]: {p["id"]: p["value"] for p in override["properties"]}
        for override in panel["fieldConfig"]["overrides"]
        if override["matcher"]["id"] == "byName"
    }


class Infinity:
    def __init__(self, grafana, http):
        self._grafana = grafana
        self._http = http

    def rows(self, view, target):
        """Send a target's request, and take its columns from the reply."""
        given = target["url_options"]["params"]
        values = self._grafana.interpolate(view, [parameter["value"] for parameter in given])
        macros = {"${__timeFrom}": view.since_ms, "${__timeTo}": view.until_ms}
        parameters = [
            (parameter["key"], macros.get(value, value.strip()))
            for parameter, value in zip(given, values, strict=True)
        ]
        reply = self._http.get(target["url"], params=parameters)
        assert reply.status_code == 200, f"{reply.url}: {reply.text}"
        select = _ROOT_SELECTORS[target["parser"], target["root_selector"]]
        # Infinity gives null for any missing field, but only this one is meant to be missing.
        found = [{"instance": None} | row for row in select(reply.json())]
        for row in found:
            for column in target["columns"]:
                if (value := row[column["selector"]]) is None:
                    continue
                assert type(value) in _TYPES[column["type"]][1], (column, value)
                assert column["type"] != "timestamp_epoch" or value > 10**12, (column, value)
        rows = [{c["text"]: row[c["selector"]] for c in target["columns"]} for row in found]
        for column in target.get("computed_columns", []):
            for row in rows:  # Our expressions are Python too.
                row[column["text"]] = eval(column["selector"], {"replace_all": str.replace}, row)
        return rows

    def frames(self, view, panel):
        """One frame with its fields sorted by name, or none if the reply is empty."""
        [target] = panel["targets"]
        rows = self.rows(view, target)
        fields = [
            _field(c["text"], _TYPES[c["type"]][0], [row[c["text"]] for row in rows])
            for c in sorted(target["columns"], key=lambda column: column["text"])
        ]
        return [{"refId": target["refId"], "fields": fields}] if rows else []


class Prometheus:
    def __init__(self, grafana, http, rate_interval):
        self._grafana = grafana
        self._http = http
        self._rate_interval = rate_interval

    def ask(self, path, **parameters):
        reply = self._http.get(f"/api/v1/{path}", params=parameters)
        assert reply.status_code == 200, f"{parameters}: {reply.text}"
        return reply.json()["data"]

    def interpolate(self, view, query):
        [query] = self._grafana.interpolate(view, [query], promql=True)
        return query.replace("$__rate_interval", self._rate_interval)

    def series(self, view, query):
        """The labels and the newest value of each series that a panel can draw."""
        found = self.ask("query", query=self.interpolate(view, query))["result"]
        pairs = [(each["metric"], float(each["value"][1])) for each in found]
        return [(labels, value) for labels, value in pairs if math.isfinite(value)]

    def frames(self, view, panel):
        """A frame for each query in the table format, and for each series of other queries."""
        frames = []
        for target in panel["targets"]:
            series = self.series(view, target["expr"])
            if target.get("format") != "table":
                groups = [[_field("Value", "number", [v], labels=labels)] for labels, v in series]
            elif series:
                title = f"Value #{target['refId']}" if len(panel["targets"]) > 1 else "Value"
                names = sorted({name for labels, _ in series for name in labels})
                keys = [_field(n, "string", [each.get(n) for each, _ in series]) for n in names]
                groups = [[*keys, _field(title, "number", [value for _, value in series])]]
            else:
                groups = []
            for fields in groups:
                time = _field("Time", "time", [view.until_ms] * len(fields[0]["values"]))
                frames.append({"refId": target["refId"], "fields": [time, *fields]})
        return frames


def _field(name, kind, values, **more):
    return {"name": name, "type": kind, "values": values, "config": {}} | more
