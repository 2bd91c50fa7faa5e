"""Real PostgreSQL and PgBouncer servers."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.processes import Process, free_port, program

# Neither runs as root. In a user namespace they seem to be nobody, and can still read a checkout
# that is closed to other users.
_NOT_ROOT = ["unshare", "--map-user=65534", "--map-group=65534"] if os.geteuid() == 0 else []
READER_GRANTS = """
grant usage on schema bullmq to reader; grant select on all tables in schema bullmq to reader
"""


class _Server(Process):
    def __init__(self):
        self.port = free_port()
        folder = Path(tempfile.mkdtemp(prefix="hoofprint-postgres-"))
        super().__init__([], folder)

    def url(self, user="reader"):
        """`reader` may only select and replicate, and `postgres` may do anything."""
        return f"postgres://{user}@127.0.0.1:{self.port}/postgres"

    def connect(self, user="postgres"):
        return psycopg.connect(self.url(user), autocommit=True)

    def sql(self, sql, *values):
        with self.connect() as connection:
            cursor = connection.execute(sql, values or None)
            return cursor.fetchall() if cursor.description else None

    def start(self):
        super().start()
        self.wait_until(lambda: self.sql("select 1"), ignoring=psycopg.OperationalError)
        return self

    def close(self):
        super().close()
        shutil.rmtree(self.directory)


class PostgresServer(_Server):
    """Keywords are PostgreSQL's settings. With a `primary`, it is a hot standby of that."""

    def __init__(self, primary=None, **settings):
        super().__init__()
        programs, data = Path(program("postgres-18")).resolve().parent, self.directory / "data"
        create = [programs / "initdb", "--username=postgres", "--encoding=UTF8", "--locale=C"]
        if primary:
            create = [programs / "pg_basebackup", "--write-recovery-conf", "--checkpoint=fast"]
            create += ["--dbname", primary.url("postgres")]
        subprocess.run(
            [*_NOT_ROOT, *create, "--no-sync", "--pgdata", data],
            cwd=self.directory,
            check=True,
            capture_output=True,
        )
        own = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        quick = {"fsync": "off", "shared_buffers": "32MB", "max_connections": 300}
        flags = (f"--{name}={value}" for name, value in (own | quick | settings).items())
        self.command = [*_NOT_ROOT, str(programs / "postgres"), "-D", str(data), *flags]

    def stop(self):
        self.signal(signal.SIGINT)  # SIGTERM would wait for the clients to leave.
        return self.wait()

    def kill(self):
        """As in a crash, but PostgreSQL frees its shared memory."""
        if self.running:
            self.signal(signal.SIGQUIT)
            self.wait()

    def add_reader(self):
        """For after BullMQ's migrations."""
        self.sql(f"create role reader login replication; {READER_GRANTS}")

    def create_slot(self, name="hoofprint"):
        self.sql(f"drop publication if exists {name}")
        self.sql(f"create publication {name} for table bullmq.event, bullmq.job, bullmq.job_log")
        self.sql("select pg_create_logical_replication_slot(%s, 'pgoutput')", name)


class PgBouncer(_Server):
    """In transaction mode, with few connections, so that clients take turns on them."""

    def __init__(self, server):
        super().__init__()
        (self.directory / "users").write_text('"reader" ""\n"postgres" ""\n')
        (self.directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\n"
            "unix_socket_dir =\nauth_type = trust\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 2\n"
        )
        self.command = [*_NOT_ROOT, program("pgbouncer"), "pgbouncer.ini"]
