"""`hoofprint demo`: `run` on a Redis of its own, with a shop's traffic, in a temporary folder."""

import os
import secrets
import signal
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path

import click

from collector.cli.options import with_settings
from collector.cli.run import ChildProcess, supervise
from collector.cli.shop.processes import free_port, is_listening, shop_on_private_redis
from collector.core import extras
from collector.core.lifetime import stop_signals
from collector.core.settings import SPECS, Settings, load
from collector.core.values import Endpoint
from collector.fleet.shipping.shipper import connect

_DEFAULTS = {
    "WORKLOAD_METRICS_POLL_SECONDS": "1",
    "METRICS_POLL_SECONDS": "2",
    "STORE_MAX_BYTES": "1GiB",
    "LOG_LEVEL": "warning",
}
_TOUR = """\
Try a search for cus_1317, creme brulee or ECONNREFUSED.
Jobs that have not finished include export-all-orders and close-month.
Watch the overview: in the next six minutes a mail server goes down, a bad deploy
breaks webhooks, a backup is overdue, an import crashes its workers and a shipping
provider slows down. Each is reported, and then ends."""


@click.command()
@with_settings("SERVER_HOST", "SERVER_PORT", "METRICS_PORT")
@click.option("--fleet", is_flag=True, help="Show two shops in one console, on ClickHouse.")
def demo(settings: Settings, fleet: bool) -> None:
    """Try Hoofprint on a made-up shop.

    Starts a Redis of its own with real BullMQ traffic, and removes everything on Ctrl-C.
    It ignores NOTIFY_URLS, and settings that name a Redis, queues, a history file or ClickHouse.
    """
    extras.require("The demo", "demo", *["chdb"] * fleet)
    for number in stop_signals():  # Clean up even if ended while starting.
        signal.signal(number, signal.default_int_handler)
    _forget_production()
    with tempfile.TemporaryDirectory(prefix="hoofprint-demo-") as folder:
        (_run_fleet if fleet else _run_shop)(settings, Path(folder))


def _forget_production() -> None:
    for name in SPECS:
        if name.startswith(("REDIS_", "POSTGRES_", "QUEUE_", "CLICKHOUSE_", "NOTIFY_")):
            os.environ.pop(name, None)
    for name, value in _DEFAULTS.items():
        os.environ[name] = os.environ.get(name, "").strip() or value


def _run_shop(settings: Settings, folder: Path) -> None:
    with shop_on_private_redis(folder) as redis_url:
        history = folder / "history.db"
        os.environ.update(REDIS_URL=redis_url, STORE_DB_PATH=str(history))
        metrics = _metrics(settings, settings.metrics_port)
        places = {"Metrics": f"http://{metrics}/metrics", "Redis": redis_url, "History": history}
        _announce_when_open(settings, "The shop is open", _TOUR, places)
        supervise(load(os.environ))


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
        places: dict[str, object] = {}
        for name, port in (("eu", settings.metrics_port), ("us", free_port())):
            (folder / name).mkdir()
            redis_url = shops.enter_context(shop_on_private_redis(folder / name, calm=name == "us"))
            own = writing | {
                "INSTANCE_NAME": name,
                "REDIS_URL": redis_url,
                "STORE_DB_PATH": str(folder / name / "history.db"),
                "METRICS_PORT": str(port),
            }
            children += [ChildProcess("collect", own), ChildProcess("ship", own)]
            places[f"Metrics of {name}"] = f"http://{_metrics(settings, port)}/metrics"
            places[f"Redis of {name}"] = redis_url
        tour = f"{_TOUR}\nThat trouble is in eu only. Choose us, or search for instance:us."
        _announce_when_open(settings, "The shops eu and us are open", tour, places)
        supervise(settings, children)


def _announce_when_open(
    settings: Settings, news: str, tour: str, places: Mapping[str, object]
) -> None:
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
