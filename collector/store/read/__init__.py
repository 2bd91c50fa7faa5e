"""`History` on the SQLite file. Its larger queries are the canned ones of metadata.yml."""

from collector.history import History
from collector.history.attempts import Attempts
from collector.history.causes.strata import Suspects
from collector.history.unfinished import UnfinishedJobs
from collector.store.actions import SqliteActions
from collector.store.read import functions
from collector.store.read.connection import Connection
from collector.store.read.coverage import SqliteCoverage
from collector.store.read.error_groups import SqliteErrorGroups
from collector.store.read.facets import SqliteFacets
from collector.store.read.finishes import SqliteFinishes
from collector.store.read.flows import SqliteFlows
from collector.store.read.incidents import SqliteIncidents
from collector.store.read.schedulers import SqliteSchedulers
from collector.store.read.statistics import SqliteStatistics
from collector.store.read.suspects import SqlitePopulation
from collector.store.read.table import SqliteTable
from collector.store.search.searched_tables import ATTEMPTS, UNFINISHED


def sqlite_history(connection: Connection) -> History:
    functions.register(connection)
    return History(
        finishes=SqliteFinishes(connection),
        unfinished=UnfinishedJobs(SqliteTable(connection, UNFINISHED)),
        attempts=Attempts(SqliteTable(connection, ATTEMPTS)),
        flows=SqliteFlows(connection),
        statistics=SqliteStatistics(connection),
        error_groups=SqliteErrorGroups(connection),
        coverage=SqliteCoverage(connection),
        incidents=SqliteIncidents(connection),
        schedulers=SqliteSchedulers(connection),
        facets=SqliteFacets(connection),
        suspects=Suspects(SqlitePopulation(connection)),
        actions=SqliteActions(connection.db),
    )
