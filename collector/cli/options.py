"""Flags and help text derived from the settings, and the types that flags share."""

import functools
import logging
import os
from collections.abc import Callable
from typing import Any

import click

from collector.core import logs, misspellings, values
from collector.core.errors import UsageError
from collector.core.lifetime import has_parent
from collector.core.settings import SPECS, Settings, load, tls_warning

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

log = logging.getLogger(__name__)

# Whoever repeats one of these flags expects both values to count, so the last must not just win.
_NOT_REPEATABLE = {
    "REDIS_URL": "One collector reads one Redis or cluster; run another for each further one.",
    "POSTGRES_URL": "One collector reads one database; run another for each further one.",
    "QUEUE_PREFIX": "Separate several prefixes with commas, as in --prefix bull,shop.",
    "STORE_DB_PATH": "A command works on one history file.",
}


def filled(text: str) -> str:
    """Refuses an unset shell variable, which would widen a purge or aim it at the default file."""
    if not text.strip():
        raise ValueError("it is empty. Give a value, or leave it out.")
    return text


def parse_count(text: str) -> int:
    try:
        return values.integer(0)(text.strip())
    except ValueError as error:
        raise ValueError(f"it takes {error}, not {text!r}.") from None


def with_settings(*names: str) -> Decorator:
    """Give a command the flags of the named settings, and the settings as its first argument.

    A flag is written to the environment, so that child processes inherit it.
    """
    if "REDIS_URL" in names:  # Whatever reads the queues can read them from either database.
        names = ("REDIS_URL", "POSTGRES_URL", *(name for name in names if name != "REDIS_URL"))

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def call(**options: Any) -> None:
            for name in names:
                if given := options.pop(name.lower()):
                    os.environ[name] = _one_value(name, given)
            if not has_parent():
                _warn_of_ignored_variables()
            settings = load(os.environ)
            logs.configure(settings)
            if "REDIS_URL" in names and not has_parent() and (warning := tls_warning(settings)):
                log.warning(warning)
            command(settings, **options)

        for name in reversed(names):
            spec = SPECS[name]
            assert spec.flag
            metavar = name.rpartition("_")[2]
            text = f"{_describe(name)} [env: {name}]"
            click.option(
                spec.flag, name.lower(), type=filled, multiple=True, metavar=metavar, help=text
            )(call)
        return call

    return decorate


def _one_value(name: str, given: tuple[str, ...]) -> str:
    if len(set(given)) > 1 and name in _NOT_REPEATABLE:
        raise UsageError(f"{SPECS[name].flag} is given more than once. {_NOT_REPEATABLE[name]}")
    return given[-1]


def _warn_of_ignored_variables() -> None:
    """Runs before the settings are read, since a misspelt name may be why they are refused."""
    log_format = os.environ.get("LOG_FORMAT", "").strip().lower()
    # Only at the debug level are several warnings from one line all logged.
    logs.configure(Settings(log_format=log_format, log_level="debug"))
    for warning in misspellings.warnings(os.environ):
        log.warning(warning)


class ListsSettings(click.Command):
    """A command whose help ends with every setting."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Settings (environment variables)"):
            formatter.write_dl([(name, _describe(name)) for name in SPECS], col_max=26)


def _describe(name: str) -> str:
    spec = SPECS[name]
    default = f" Default: {spec.default.replace(',', ', ')}." if spec.default else ""
    return spec.help.replace("`", "") + default
