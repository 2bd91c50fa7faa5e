"""The `hoofprint` command. Each subcommand is a module here, loaded only when it is called."""

import sqlite3
from typing import Any

import click

from collector.core.errors import HoofprintError
from collector.core.imports import import_program

_COMMANDS = {
    "run": "Run the collector and the console.",
    "collect": "Follow the queues, record their jobs and serve metrics.",
    "serve": "Run the console and the JSON API.",
    "ship": "Copy the history to ClickHouse, and keep it up to date.",
    "demo": "Try Hoofprint on a made-up shop.",
    "check": "Diagnose the set-up.",
    "search": "Find jobs, newest first.",
    "replay": "Run failed jobs again.",
    "backfill": "Record the finished jobs that the queues still retain.",
    "import": "Copy in a bull-der-dash database.",
    "purge": "Erase the jobs that match.",
    "backup": "Copy the history to a new file.",
}


class _Hoofprint(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        name = "import_" if cmd_name == "import" else cmd_name
        command: click.Command = getattr(import_program(f"{__name__}.{name}"), name)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            hint = "Flags go after the command, as in `hoofprint run --port 9000`."
            ctx.fail(f"{error.format_message()} {hint}")

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        # Click suggests only commands that are loaded already.
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}. Choose from: {', '.join(_COMMANDS)}.")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except HoofprintError as error:
            failure = click.ClickException(str(error))
            failure.exit_code = error.exit_code  # type: ignore[misc]
            raise failure from error
        except sqlite3.Error as error:
            raise click.ClickException(
                f"The history file failed: {error}. `hoofprint check` looks for the cause."
            ) from error


@click.group(cls=_Hoofprint, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hoofprint", prog_name="hoofprint")
def main() -> None:
    """Searchable history for BullMQ.

    Settings are environment variables, and a flag wins over its variable.
    `hoofprint run --help` lists them.
    """
