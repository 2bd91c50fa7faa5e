"""`hoofprint demo`: `run` on a Redis of its own, with a shop's traffic, in a temporary folder."""

import os
import secrets
import signal
import tempfile
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path

import click

from collector.cli.options import with_settings
from collector.cli.run import ChildProcess, supervise
from collector.cli.shop.processes import free_port, is_listening, shop_on_private_redis
from collector.core import extras
from collector.core.errors import UsageError
from collector.core.lifetime import stop_signals
from collector.core.settings import SPECS, Settings, load
from collector.core.values import Endpoint
from collector.fleet.shipping.shipper import connect

_HEEDED = (
    *("SERVER_HOST", "SERVER_PORT", "METRICS_HOST", "METRICS_PORT", "BASE_URL"),
    *("CONSOLE_PASSWORD", "RATE_LIMIT_PER_SECOND", "LOG_LEVEL", "LOG_FORMAT"),
)
# These may be shorter. With longer ones, the story's trouble would pass unseen.
_INTERVALS = {
    "WORKLOAD_METRICS_POLL_SECONDS": 1,
    "METRICS_POLL_SECONDS": 2,
    "STORE_FLUSH_MILLIS": 500,
}
_TOUR = """\
Try a search for cus_1317, creme brulee or ECONNREFUSED.
Jobs that have not finished include export-all-orders and close-month.
Watch the overview: in the next six minutes a mail server goes down, a bad deploy
breaks webhooks, a backup is overdue, an import crashes its workers and a shipping
provider slows down. Each is reported, and then ends."""


class _Isolated(click.Command):
    """The shell may be set up for production, so most settings are dropped before any is read."""

    def invoke(self, ctx: click.Context) -> None:
        heeded = {*_HEEDED, *_INTERVALS}
        if os.environ.get("CONSOLE_PASSWORD", "").strip():
            heeded.add("API_TOKEN")  # Alone, it would shut the browser out.
        for name in SPECS.keys() - heeded:
            os.environ.pop(name, None)
        os.environ["LOG_LEVEL"] = os.environ.get("LOG_LEVEL", "").strip() or "warning"
        os.environ["STORE_MAX_BYTES"] = "1GiB"
        super().invoke(ctx)


@click.command(cls=_Isolated)
@with_settings("SERVER_HOST", "SERVER_PORT", "METRICS_PORT")
@click.option("--fleet", is_flag=True, help="Show two shops in one console, on ClickHouse.")
def demo(settings: Settings, fleet: bool) -> None:
    """Try Hoofprint on a made-up shop.

    Starts a Redis of its own with real BullMQ traffic, and removes everything on Ctrl-C.
    It ignores most settings, but not those of its addresses, its log or CONSOLE_PASSWORD.
    """
    extras.require("The demo", "demo", *["chdb"] * fleet)
    if (
        settings.server_host not in ("127.0.0.1", "::1", "localhost")
        and not settings.console_password
    ):
        raise UsageError(f"To show the demo on {settings.server_host}, set CONSOLE_PASSWORD.")
    for number in stop_signals():  # Clean up even if ended while starting.
        signal.signal(number, signal.default_int_handler)
    for name, longest in _INTERVALS.items():
        os.environ[name] = str(min(getattr(settings, name.lower()), longest))
    with tempfile.TemporaryDirectory(prefix="hoofprint-demo-") as folder:
        (_run_fleet if fleet else _run_shop)(settings, Path(folder))


def _run_shop(settings: Settings, folder: Path) -> None:
    with shop_on_private_redis(folder) as own:
        metrics = f"http://{_metrics(settings, settings.metrics_port)}/metrics"
        places = {"Metrics": metrics, "Redis": own["REDIS_URL"], "History": own["STORE_DB_PATH"]}
        _announce_when_open(settings, "The shop is open", _TOUR, places)
        supervise(settings, [ChildProcess("collect", own), ChildProcess("serve", own)])


def _run_fleet(settings: Settings, folder: Path) -> None:
    from collector.cli.shop.engine import Engine  # It imports chdb, which is an extra.

    with closing(Engine(folder / "clickhouse")) as engine, ExitStack() as shops:
        writing = {"CLICKHOUSE_URL": engine.url("shipper"), "CLICKHOUSE_SHIP_SECONDS": "2"}
        connect(load(writing)).close()  # Creates the tables, which the first page needs.
        reading = {
            "CLICKHOUSE_URL": engine.url("operator"),
            "CONSOLE_SESSION_SECRET": secrets.token_hex(32),
        }
        children = [ChildProcess("serve --fleet", reading)]
        places = {}
        for name, port in (("eu", settings.metrics_port), ("us", free_port())):
            (folder / name).mkdir()
            own = shops.enter_context(shop_on_private_redis(folder / name, calm=name == "us"))
            own |= writing | {"INSTANCE_NAME": name, "METRICS_PORT": str(port)}
            children += [ChildProcess("collect", own), ChildProcess("ship", own)]
            places[f"Metrics of {name}"] = f"http://{_metrics(settings, port)}/metrics"
            places[f"Redis of {name}"] = own["REDIS_URL"]
        tour = f"{_TOUR}\nThat trouble is in eu only. Choose us, or search for instance:us."
        _announce_when_open(settings, "The shops eu and us are open", tour, places)
        supervise(settings, children)


def _announce_when_open(settings: Settings, news: str, tour: str, places: dict[str, str]) -> None:
    console = _reachable(settings.server_host, settings.server_port)
    metrics = _metrics(settings, settings.metrics_port)
    width = max(map(len, places))
    table = "\n".join(f"  {name:{width}}  {place}" for name, place in places.items())

    def announce() -> None:
        while not (is_listening(*console) and is_listening(*metrics)):
            time.sleep(0.1)
        click.echo(
            f"\n{news}: http://{console}{settings.base_url}\n{tour}\n\n{table}\n\n"
            "Ctrl-C stops the demo and removes its data."
        )

    # A port that answers already is another program's; the child that wants it will say so.
    if not (is_listening(*console) or is_listening(*metrics)):
        threading.Thread(target=announce, daemon=True).start()


def _metrics(settings: Settings, port: int) -> Endpoint:
    return _reachable(settings.metrics_host or settings.server_host, port)


def _reachable(host: str, port: int) -> Endpoint:
    return Endpoint({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port)
