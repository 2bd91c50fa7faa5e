"""The migration of ClickHouse gives the errors that a release shipped today's groups."""

import json

from collector.fleet.read import clickhouse_history
from collector.fleet.shipping.shipper import connect
from collector.query.filters import Filters
from tests.support import ROOT, wait_for

FROZEN = ROOT / "tests/frozen/clickhouse-1.sql"
DECLINED, DECLINED_IN_FORMAT_1 = "23e2845c7b468a47", "3b38472d5f6c"
TIMED_OUT, TIMED_OUT_IN_FORMAT_1 = "7311fb6b0b1f695c", "ed05bfe5708e"


def test_rows_of_format_1_get_todays_group_and_every_earlier_id_selects_them(new_fleet):
    store = new_fleet.store
    store.create_database()
    for statement in FROZEN.read_text().splitlines():
        store.execute(statement)
    store.execute("insert into meta values ('format', 1, 1)")
    # One of the two errors is stored as format 1 had grouped it.
    text = FROZEN.with_suffix(".json").read_text().replace(DECLINED, DECLINED_IN_FORMAT_1)
    released = json.loads(text)
    links = released["error_aliases"]
    released["error_aliases"] = [row for row in links if row["error_group"] == TIMED_OUT]
    for table, rows in released.items():
        lines = "\n".join(json.dumps(list(row.values())) for row in rows)
        store.insert(table, list(rows[0]), lines.encode())
    ages = {row["sample"]: row["first_seen"] for row in released["error_groups"]}

    connect(new_fleet.settings()).close()

    reader = clickhouse_history(store)
    groups = "select distinct error_group from {} where error_group = '{}'"
    for table in ("jobs", "attempts"):
        wait_for(lambda table=table: not store.tuples(groups.format(table, DECLINED_IN_FORMAT_1)))
    listed = reader.error_groups.seen(Filters(), 10).rows
    assert {row["error_group"] for row in listed} == {DECLINED, TIMED_OUT}
    assert {row["sample"]: row["first_seen"] for row in listed} == ages
    for today, earlier in ((DECLINED, DECLINED_IN_FORMAT_1), (TIMED_OUT, TIMED_OUT_IN_FORMAT_1)):
        found = [reader.finishes.search(Filters(error_group=id), 9).rows for id in (today, earlier)]
        assert found[0] == found[1] != []
        assert reader.error_groups.sightings(today) == reader.error_groups.sightings(earlier) != []
