"""Commands run in this process, which is quicker. `Hoofprint.call` runs the installed program."""

import logging
import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

from collector.cli import main
from collector.core.settings import SPECS
from collector.store.database import add_functions
from tests.support import free_port


class Cli:
    def __init__(self, directory):
        self.db_path = directory / "history.db"
        self._own = {"STORE_DB_PATH": self.db_path, "REDIS_ADDR": f"127.0.0.1:{free_port()}"}

    def __call__(self, *arguments, exit_code=0, input=None, **settings):
        """Keywords are settings. The result has `.stdout`, `.stderr` and both as `.output`."""
        env = dict.fromkeys(SPECS) | {n: str(value) for n, value in (self._own | settings).items()}
        result = CliRunner().invoke(
            main, list(map(str, arguments)), input=input, env=env, catch_exceptions=False
        )
        assert result.exit_code == exit_code, result.output
        return result

    def rows(self, sql):
        with closing(sqlite3.connect(self.db_path)) as db:
            add_functions(db)
            return db.execute(sql).fetchall()

    def ids(self):
        return sorted(id for (id,) in self.rows("select id from jobs"))


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)  # Keeps pytest's handlers.
    monkeypatch.chdir(tmp_path)
    return Cli(tmp_path)
