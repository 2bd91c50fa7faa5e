"""Loading metadata.yml, and writing out the fragments that its queries share."""

import re
import textwrap
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from collector.history.incidents import STORED, IncidentRow
from collector.store.schema import SEARCH_COLUMNS, SEARCH_ROW

PARAMETER = re.compile(r"(?<![\w%']):([a-z]\w*)")


@cache
def metadata() -> dict[str, Any]:
    """The whole file. Each query has its fragments written out, and its parameters in `params`."""
    loaded = {key: value for key, value in _load().items() if key != "fragments"}
    for query in loaded["databases"]["history"]["queries"].values():
        query["sql"] = expand(query["sql"])
        names = expand(query.get("takes", "")).split() or PARAMETER.findall(query["sql"])
        query["params"] = list(dict.fromkeys(names))
    return loaded


def query(name: str) -> dict[str, Any]:
    found: dict[str, Any] = metadata()["databases"]["history"]["queries"][name]
    return found


@cache
def expand(sql: str) -> str:
    """Replace each `{{name}}` by the fragment of that name, indented like the line it is on."""
    return re.sub(
        r"(?m)^( *)(.*)\{\{(\w+)\}\}",
        lambda use: textwrap.indent(use[2] + expand(_fragments()[use[3]]).strip(), use[1]),
        sql,
    )


@cache
def _fragments() -> dict[str, str]:
    fields = ", ".join(f"'{name}', {sql}" for name, sql in SEARCH_ROW.items())
    incident = (f"told ->> '{name}' as {name}" for name in IncidentRow.__annotations__)
    return {
        **_load()["fragments"],
        "stored_incident": textwrap.fill(", ".join(STORED), 80),
        "incident_row": ",\n".join(each for each in incident if "instance" not in each),
        "search_row": textwrap.fill(SEARCH_COLUMNS, 80),
        "search_object": f"json_object(\n{textwrap.indent(textwrap.fill(fields, 80), '  ')}\n)",
    }


@cache
def _load() -> dict[str, Any]:
    in_wheel = Path(__file__).with_name("metadata.yml")
    path = in_wheel if in_wheel.exists() else Path(__file__).parents[3] / "metadata.yml"
    return dict(yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
