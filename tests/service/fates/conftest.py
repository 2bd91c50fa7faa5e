"""Holding the table of unfinished jobs against Redis."""

import pytest

from collector.model.record import OPEN_STATUSES
from collector.tracking.messages import STATE_OF


@pytest.fixture
def open_jobs():
    """The open rows of a queue, by id."""

    def rows(hoofprint, queue):
        sql = f"select * from unfinished_jobs where queue = ? and status in {OPEN_STATUSES}"
        found = hoofprint.rows(sql, queue)
        assert len(found) == len({row["id"] for row in found})
        return {row["id"]: row for row in found}

    return rows


@pytest.fixture
def in_redis():
    """The state of each unfinished job of a queue, by id."""

    def states(server, queue):
        client, found = server.client, {}
        for name, state in STATE_OF.items():
            key = f"bull:{queue}:{ {'waiting': 'wait'}.get(name, name.replace('_', '-')) }"
            read = client.lrange if client.type(key) == "list" else client.zrange
            found |= {id: state for id in read(key, 0, -1) if not id.startswith("0:")}
        return found

    return states
