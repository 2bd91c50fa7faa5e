"""`History` on a fleet's ClickHouse. It only reads, and binds every value."""

from collector.fleet.connection import ClickHouse
from collector.fleet.read.actions import ClickHouseActions
from collector.fleet.read.coverage import ClickHouseCoverage
from collector.fleet.read.error_groups import ClickHouseErrorGroups
from collector.fleet.read.facets import ClickHouseFacets
from collector.fleet.read.finishes import ClickHouseFinishes
from collector.fleet.read.flows import ClickHouseFlows
from collector.fleet.read.incidents import ClickHouseIncidents
from collector.fleet.read.schedulers import ClickHouseSchedulers
from collector.fleet.read.search import Search
from collector.fleet.read.statistics import ClickHouseStatistics
from collector.fleet.read.suspects import ClickHousePopulation
from collector.fleet.search.searched_tables import ATTEMPTS, UNFINISHED
from collector.history import History
from collector.history.attempts import Attempts
from collector.history.causes.strata import Suspects
from collector.history.unfinished import UnfinishedJobs


def clickhouse_history(store: ClickHouse) -> History:
    return History(
        finishes=ClickHouseFinishes(store),
        unfinished=UnfinishedJobs(Search(store, UNFINISHED)),
        attempts=Attempts(Search(store, ATTEMPTS)),
        flows=ClickHouseFlows(store),
        statistics=ClickHouseStatistics(store),
        error_groups=ClickHouseErrorGroups(store),
        coverage=ClickHouseCoverage(store),
        incidents=ClickHouseIncidents(store),
        schedulers=ClickHouseSchedulers(store),
        facets=ClickHouseFacets(store),
        suspects=Suspects(ClickHousePopulation(store)),
        actions=ClickHouseActions(store),
    )
