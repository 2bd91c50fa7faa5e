"""Datasette, configured from Hoofprint's settings and metadata.yml."""

import re
import sqlite3
import textwrap
from pathlib import Path
from typing import Any

import yaml
from datasette.app import Datasette
from datasette_auth_passwords.utils import hash_password

from collector.bullmq.keys import QueueNames
from collector.history.prefix import recorded_prefix
from collector.history.schema import SEARCH_COLUMNS, SEARCH_ROW
from collector.settings import Settings
from datasette_plugins.history.connection import TIME_LIMIT_MS
from datasette_plugins.history.database import History

_PACKAGE = Path(__file__).parent
_TEMPLATES = _PACKAGE / "console" / "templates"
_STOCK_TEMPLATES = (
    *("table.html", "_table.html", "_facet_results.html", "_description_source_license.html"),
    *("default:query.html", "_codemirror.html", "_codemirror_foot.html", "row.html"),
)
_DATASETTE_SETTINGS = {
    "sql_time_limit_ms": TIME_LIMIT_MS,
    "facet_time_limit_ms": 1000,
    "default_cache_ttl": 0,
    "suggest_facets": False,
    "allow_download": False,
    "allow_csv_stream": False,  # It reports a failure as text inside a 200.
}


class Site(Datasette):  # type: ignore[misc]
    """What every hook and route receives as `datasette`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.queue_names = QueueNames(settings, _recorded_prefix(settings))
        self._credentials = _credentials(settings)
        metadata = read_metadata()
        self.history = History(self, settings, metadata["databases"]["history"]["queries"])
        super().__init__(
            metadata=metadata,
            template_dir=str(_TEMPLATES),
            static_mounts=[("static", str(_PACKAGE / "console" / "static"))],
            settings=_DATASETTE_SETTINGS
            | {"base_url": settings.base_url, "default_allow_sql": settings.console_sql_enabled},
        )
        self.remove_database("_memory")
        self.add_database(self.history, name="history")

    async def warm_up(self) -> None:
        """Compile the templates, which would make each page's first request the slowest by far."""
        await self.invoke_startup()  # It adds the filters that they use.
        for name in (*(path.name for path in _TEMPLATES.glob("*.html")), *_STOCK_TEMPLATES):
            self.jinja_env.get_template(name)

    def plugin_config(self, plugin_name: str, *args: Any, **options: Any) -> Any:
        """Credentials stay out of the metadata, which /-/metadata shows."""
        if plugin_name in self._credentials:
            return self._credentials[plugin_name]
        return super().plugin_config(plugin_name, *args, **options)

    async def refresh_schemas(self) -> None:
        """Nothing here reads Datasette's catalogue, and filling it would need the history file."""


def read_yaml(path: Path) -> dict[str, Any]:
    return dict(yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


def read_metadata() -> dict[str, Any]:
    """metadata.yml, with each `{{fragment}}` in its queries written out."""
    in_wheel = _PACKAGE / "metadata.yml"
    path = in_wheel if in_wheel.exists() else _PACKAGE.parent / "metadata.yml"
    metadata = read_yaml(path)
    fields = ", ".join(f"'{name}', {sql}" for name, sql in SEARCH_ROW.items())
    fragments = metadata.pop("fragments") | {
        "search_row": textwrap.fill(SEARCH_COLUMNS, 80),
        "search_object": f"json_object(\n{textwrap.indent(textwrap.fill(fields, 80), '  ')}\n)",
    }

    def expand(sql: str) -> str:
        return re.sub(
            r"(?m)^( *)(.*)\{\{(\w+)\}\}",
            lambda use: textwrap.indent(use[2] + expand(fragments[use[3]]).strip(), use[1]),
            sql,
        )

    for query in metadata["databases"]["history"]["queries"].values():
        query["sql"] = expand(query["sql"])
        query["params"] = list(dict.fromkeys(re.findall(r"(?<![\w%']):([a-z]\w*)", query["sql"])))
    return metadata


def _recorded_prefix(settings: Settings) -> str | None:
    """Read once, so that the live pages name queues as the history does without ever opening it.

    Raises a HoofprintError for a file that is no history.
    """
    try:
        return recorded_prefix(settings.store_db_path) if settings.store_enabled else None
    except sqlite3.Error:  # A damaged file must not take the live pages with it.
        return None


def _credentials(settings: Settings) -> dict[str, dict[str, Any]]:
    accounts, tokens = {}, []
    if settings.console_password:
        # A slow hash would protect nothing, as the password is in our environment,
        # and the plugin checks it on the event loop.
        accounts["console_password_hash"] = hash_password(settings.console_password, None, 1000)
    if settings.api_token:
        tokens.append({"token": settings.api_token, "actor": {"id": "api"}})
    return {"datasette-auth-passwords": accounts, "datasette-auth-tokens": {"tokens": tokens}}
