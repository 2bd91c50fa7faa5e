"""Flags and help text derived from the settings."""

import functools
import os
from collections.abc import Callable
from typing import Any

import click

from collector import logs
from collector.settings import SPECS, Settings, load

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def with_settings(*names: str) -> Decorator:
    """Give a command the flags of the named settings, and the settings as its first argument.

    A flag is written to the environment, so that child processes inherit it.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def call(**options: Any) -> None:
            for name in names:
                if value := options.pop(name.lower()):
                    os.environ[name] = value
            logs.configure(Settings(log_format=os.environ.get("LOG_FORMAT", "").strip().lower()))
            settings = load(os.environ)
            logs.configure(settings)
            command(settings, **options)

        for name in reversed(names):
            spec = SPECS[name]
            assert spec.flag
            metavar = name.rpartition("_")[2]
            text = f"{_describe(name)} [env: {name}]"
            click.option(spec.flag, name.lower(), metavar=metavar, help=text)(call)
        return call

    return decorate


class ListsSettings(click.Command):
    """A command whose help ends with every setting."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Settings (environment variables)"):
            formatter.write_dl([(name, _describe(name)) for name in SPECS], col_max=26)


def _describe(name: str) -> str:
    spec = SPECS[name]
    default = f" Default: {spec.default.replace(',', ', ')}." if spec.default else ""
    return spec.help.replace("`", "") + default
