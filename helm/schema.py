"""Write the chart's values.schema.json from the program's settings: `python -m helm.schema`."""

import json
from pathlib import Path
from typing import Any

from collector.core import values
from collector.core.settings import SPECS, Spec

PATH = Path(__file__).parent / "hoofprint/values.schema.json"

Schema = dict[str, Any]

_TEXT = {"type": "string"}
_SWITCH = {"type": "boolean"}
_MAPPING = {"type": "object"}
_MAPPINGS = {"type": "array", "items": _MAPPING}
_TEXTS = {"type": "array", "items": _TEXT}
_LABELS = {"type": "object", "additionalProperties": _TEXT}
_MAY_BE_EMPTY = {"type": ["object", "null"]}
_URL = r"https?://[A-Za-z0-9._~:/\[\]-]+"
_HOST = r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?"
_NUMBER = r"[+-]?[0-9.]+([eE][+-]?[0-9]+)?"
_SIZE = f"{_NUMBER} *([kKmMgGtT][iI]?)?[bB]?"


def _fields(*required: str, **properties: Schema) -> Schema:
    """Helm deletes a key left empty, default and all, so what the templates need is required."""
    sections = [
        name
        for name, part in properties.items()
        if "properties" in part and part["type"] == "object"
    ]
    return {
        "type": "object",
        "additionalProperties": False,
        "properties": properties,
        "required": [*required, *sections],
    }


def _matching(pattern: str) -> Schema:
    return {"type": "string", "pattern": f"^({pattern})$"}


def _setting(name: str, spec: Spec) -> Schema:
    """Its type, and that a number has no stray unit. The program checks the rest."""
    described: Schema = {"description": spec.help}
    if name.endswith("_PORT"):
        port = {"minimum": 1, "maximum": 65535, "pattern": "^([1-9][0-9]{0,4})?$"}
        return described | {"type": ["integer", "string", "null"]} | port
    if spec.parse is values.boolean:
        return described | {"type": ["boolean", "integer", "string", "null"]}
    if spec.default.isdecimal() and not isinstance(spec.parse(spec.default), str):
        described |= {"minimum": 0, "pattern": rf"^\s*({_NUMBER})?\s*$"}
    if name == "STORE_SWEEP_PAUSE_MILLIS":
        described["minimum"] = -1
    if name.endswith("_BYTES"):
        described |= {"minimum": 0, "pattern": rf"^\s*({_SIZE})?\s*$"}
    if spec.default[:1].isdigit():
        return described | {"type": ["number", "string", "null"]}
    # YAML reads 007 as 7 and `no` as false, so a name must arrive as text.
    return described | {"type": ["string", "array", "null"], "items": _TEXT}


def render() -> str:
    name = _matching(f"|{_HOST}")
    secret = _fields("existingSecret", existingSecret=_matching(_HOST), key=_TEXT)
    secret["type"] = ["string", "object", "null"]
    settings = _fields(**{name: _setting(name, spec) for name, spec in SPECS.items()})
    secrets = _fields(**{name: secret for name, spec in SPECS.items() if spec.secret})
    password_file = _fields(existingSecret=name, key=_matching(r"[A-Za-z0-9._-]+"))
    fleet_console = _fields(enabled=_SWITCH, replicas={"type": "integer", "minimum": 0})
    schema = _fields(
        "podSecurityContext",
        image=_fields(
            "pullPolicy",
            repository=_matching(r"|([^\s/]+/)*[a-z0-9._-]+"),
            tag=_matching(r"|[A-Za-z0-9_.-]+(@sha256:[0-9a-f]+)?"),
            pullPolicy={"enum": ["Always", "IfNotPresent", "Never"]},
            pullSecrets=_MAPPINGS,
        ),
        settings=settings | _MAY_BE_EMPTY,
        secrets=secrets | _MAY_BE_EMPTY,
        redisTLS=_fields(existingSecret=name, ca=_TEXT, cert=_TEXT, key=_TEXT),
        # Not required, since `helm upgrade --reuse-values` from 0.1.0 does not bring these two.
        redisPasswordFile=password_file | _MAY_BE_EMPTY,
        fleetConsole=fleet_console | _MAY_BE_EMPTY,
        persistence=_fields(
            "size",
            size=_matching(r"[0-9]+(\.[0-9]+)?(Mi|Gi|Ti|M|G|T)"),
            storageClass=name,
            existingClaim=name,
        ),
        resources=_fields(collector=_MAPPING, console=_MAPPING, shipper=_MAPPING),
        service=_fields(annotations=_LABELS),
        ingress=_fields(
            enabled=_SWITCH, className=name, host=name, tlsSecret=name, annotations=_LABELS
        ),
        networkPolicy=_fields(
            enabled=_SWITCH, console=_MAPPINGS, metrics=_MAPPINGS, egress=_MAPPINGS
        ),
        serviceMonitor=_fields(
            "interval", enabled=_SWITCH, labels=_LABELS, interval=_matching("[0-9]+[sm]")
        ),
        prometheusRule=_fields(
            enabled=_SWITCH,
            labels=_LABELS,
            disabled=_TEXTS,
            overrides={
                "type": "object",
                "additionalProperties": _fields(
                    expr=_TEXT, labels=_LABELS, annotations=_LABELS, **{"for": _TEXT}
                ),
            },
        ),
        grafana=_fields(
            "url",
            url=_matching(_URL),
            consoleUrl=_matching(f"|{_URL}"),
            namespace=name,
            dashboards=_fields(enabled=_SWITCH, labels=_LABELS, annotations=_LABELS),
            datasource=_fields(enabled=_SWITCH, labels=_LABELS),
        ),
        fullnameOverride=name,
        podAnnotations=_LABELS,
        podLabels=_LABELS,
        podSecurityContext=_MAPPING,
        priorityClassName=name,
        nodeSelector=_LABELS,
        tolerations=_MAPPINGS,
        affinity=_MAPPING,
        # Helm hands these two to a chart that is another's dependency.
        enabled=_SWITCH,
        **{"global": _MAPPING},
    )
    header = {"$comment": "Written by `python -m helm.schema`."}
    return json.dumps(header | schema, indent=2) + "\n"


if __name__ == "__main__":
    PATH.write_text(render())
