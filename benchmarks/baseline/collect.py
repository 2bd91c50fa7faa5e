"""The baseline's collector: `python -m benchmarks.baseline.collect REDIS_URL FILE`."""

import sys
from pathlib import Path

import redis

from benchmarks import workload
from benchmarks.baseline import store
from collector.grouping.groups import group_of


def collect(url: str, path: Path) -> None:
    db = store.create(path)
    client = redis.Redis.from_url(url, decode_responses=True, protocol=2)
    cursors = {f"bull:{queue}:events": "0" for queue in workload.QUEUES}
    while True:
        rows = []
        for key, entries in client.xread(cursors, count=1000, block=1000):
            queue = key.split(":")[1]
            cursors[key] = entries[-1][0]
            for _, event in entries:
                if event["event"] in ("completed", "failed"):
                    job = client.hgetall(f"bull:{queue}:{event['jobId']}")
                    rows.append(_row(queue, event["jobId"], event["event"].title(), job))
        with db:
            db.executemany("insert into jobs values (?,?,?,?,?,?,?,?,?,?,?,?,?,?)", rows)


def _row(queue: str, job_id: str, state: str, job: dict[str, str]) -> tuple[object, ...]:
    added, started, ended = int(job["timestamp"]), int(job["processedOn"]), int(job["finishedOn"])
    error = job.get("failedReason", "")
    return (
        *(queue, job_id, job["name"], state, int(job["atm"]), job_id),
        *(added, ended, ended - started, started - added),
        *(error, error and group_of(error).id, job["data"], job["opts"]),
    )


if __name__ == "__main__":
    collect(sys.argv[1], Path(sys.argv[2]))
