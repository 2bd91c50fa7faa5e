"""Add to what is frozen: `python -m tests.frozen.refresh`. Nothing is removed or replaced.

With `--release` it also freezes a file of today's format and today's tables in ClickHouse
with that file's rows. Those must then never change.
"""

import json
import os
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from collector.core.settings import load
from collector.fleet import schema
from collector.fleet.shipping.shipper import Shipper, connect
from collector.store.database import open_for_writing
from collector.store.schema import FORMAT
from tests.frozen import surface
from tests.support import BullMQ, Hoofprint, RedisServer

HERE = Path(__file__).parent


def refresh(folder):
    with (
        RedisServer(folder) as redis,
        BullMQ(redis) as bullmq,
        Hoofprint(folder, REDIS_URL=redis.url) as hoofprint,
    ):
        surface.record_a_little_of_everything(hoofprint, bullmq, redis)
        promised = HERE / "surface.txt"
        lines = surface.surface(hoofprint)
        lines.update(promised.read_text().splitlines() if promised.exists() else ())
        promised.write_text("".join(f"{line}\n" for line in sorted(lines)))

        frozen = HERE / f"format-{FORMAT}.db"
        if "--release" in sys.argv and not frozen.exists():
            hoofprint.call("backup", frozen).check_returncode()
            replies = json.dumps(surface.replies(hoofprint), indent=1, ensure_ascii=False)
            frozen.with_suffix(".json").write_text(replies + "\n")


def freeze_clickhouse(folder):
    frozen = HERE / f"clickhouse-{schema.FORMAT}.sql"
    if not frozen.exists():
        url = f"chdb://{folder}/engine"
        settings = load({"CLICKHOUSE_URL": url, "INSTANCE_NAME": "eu", "CLICKHOUSE_TTL_DAYS": "0"})
        path = shutil.copyfile(HERE / f"format-{FORMAT}.db", Path(folder) / "shipped.db")
        with closing(connect(settings)) as store, closing(open_for_writing(path)) as db:
            Shipper(settings, db, store).ship()
            statements = [*schema.statements(store), *schema.ttl_statements(store, 0)]
            rows = {name: store.rows(f"select * from {name}") for name in schema.TABLES}
        shipped = {name: found for name, found in rows.items() if found and name != "meta"}
        frozen.with_suffix(".json").write_text(json.dumps(shipped, ensure_ascii=False) + "\n")
        frozen.write_text("".join(f"{' '.join(text.split())};\n" for text in statements))


if __name__ == "__main__":
    os.environ["NODE_OPTIONS"] = "--stack-trace-limit=0"  # Frames would name this checkout.
    with tempfile.TemporaryDirectory() as temporary:
        refresh(Path(temporary))
        if "--release" in sys.argv:
            freeze_clickhouse(temporary)
