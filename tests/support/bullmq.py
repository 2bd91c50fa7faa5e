"""Traffic from the real npm BullMQ, through tests/node/driver.js."""

import itertools
import json
import subprocess

from tests.support.processes import ROOT, program

VERSIONS = ("4", "5.12", "5", "6")


class BullMQ:
    """One Node process with producers and workers. Workers run on between calls.

    `connection` is a RedisServer, or ioredis options such as {"sentinels": [...], "name": ...},
    or {"cluster": [{"host": ..., "port": ...}]}. Under "tls", `ca`, `cert` and `key` are PEM text.
    It may also be a PostgresServer, on which BullMQ's migrations are run first.

    A worker does what the job's payload says, or else what `work()` was told:
      logs        pass each of these to job.log()
      progress    report this
      sleep_ms    take this long
      steps       report progress so many times, ten times a second
      stall       lose the job's lock and never end, as if the worker had died
      put_back_ms delay the job once, without an error
      fail        throw an Error with this message, in which `{run}` becomes 1, 2 and so on
      fail_times  throw only on so many first runs
      result      return this
    """

    def __init__(self, connection, version="5", prefix="bull"):
        if is_postgres := hasattr(connection, "sql"):
            connection, version = {"postgres": connection.url("postgres")}, "6"
        elif not isinstance(connection, dict):
            password = connection.client.get_connection_kwargs().get("password")
            connection = {"host": "127.0.0.1", "port": connection.port, "password": password}
        self.version = version
        setup = json.dumps({"connection": connection, "version": version, "prefix": prefix})
        self._node = subprocess.Popen(
            [program("node"), ROOT / "tests/node/driver.js", setup],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )
        if is_postgres:
            self.call("migrate")

    def add(self, queue, name="job", data=None, *, count=1, rate=None, **opts):
        """Add `count` jobs and return their ids. Further keywords are BullMQ's job options.

        `{n}` in the name, payload or options becomes 0, 1, 2 and so on.
        """
        template = json.dumps({"name": name, "data": {} if data is None else data, "opts": opts})
        jobs = (json.loads(template.replace("{n}", str(n))) for n in range(count))
        return self.add_jobs(queue, jobs, rate=rate)

    def add_jobs(self, queue, jobs, *, rate=None):
        """Add jobs given as {"name", "data", "opts"}, at `rate` a second; returns their ids."""
        return self.call("add", queue=queue, jobs=list(jobs), rate=rate)

    def add_flow(self, tree):
        """Add a FlowProducer tree of {"name", "queueName", "data", "children"}; returns its id."""
        return self.call("addFlow", tree=tree)

    def produce(self, queue, name="job", data=None, *, rate, **opts):
        """Like `add`, but in the background until `stop_producing`."""
        job = {"name": name, "data": {} if data is None else data, "opts": opts}
        self.call("produce", queue=queue, job=job, rate=rate)

    def stop_producing(self):
        """Returns how many jobs `produce` added."""
        return self.call("stopProducing")

    def work(self, *queues, behaviour=None, **options):
        """Start a worker on each queue, once per `name`. Keywords are BullMQ's worker options."""
        self.call("work", queues=queues, behaviour=behaviour or {}, options=options)

    def stop_working(self):
        self.call("stopWorking")

    def finishes(self, at_least=0):
        """What the workers saw finish, oldest first, once there are `at_least` so many.

        Each has queue, id, name, data, state (Completed or Failed), attempts, error, result,
        created_at, processed_at and finished_at.
        """
        return self.call("finishes", atLeast=at_least)

    def run(self, queue, name="job", data=None, **options):
        """`add`, work the queue, and return those jobs' finishes."""
        before = len(self.finishes())
        self.work(queue)
        wanted = set(self.add(queue, name, data, **options))
        for count in itertools.count(before + len(wanted)):
            new = self.finishes(count)[before:]
            ours = [each for each in new if each["queue"] == queue and each["id"] in wanted]
            if len(ours) >= len(wanted):
                break
        return ours

    def queue(self, queue, method, *arguments):
        """Call a method of BullMQ's Queue, such as pause, obliterate or retryJobs."""
        return self.call("queue", queue=queue, method=method, args=arguments)

    def job(self, queue, id, method, *arguments):
        """Call a method of BullMQ's Job, such as retry, remove or updateData."""
        return self.call("job", queue=queue, id=id, method=method, args=arguments)

    def shift_clock(self, ms):
        """From now on, the clock of these producers and workers is this far from the true time."""
        self.call("shiftClock", ms=ms)

    def call(self, command, **arguments):
        print(json.dumps([command, arguments]), file=self._node.stdin, flush=True)
        line = self._node.stdout.readline()
        assert line, "The BullMQ driver ended; see its standard error."
        reply = json.loads(line)
        assert "error" not in reply, reply["error"]
        return reply.get("value")

    def close(self):
        self._node.kill()
        self._node.communicate()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
