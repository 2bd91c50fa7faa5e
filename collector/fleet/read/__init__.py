"""`History` on a fleet's ClickHouse. It only reads, and binds every value."""

from collector.fleet.connection import ClickHouse
from collector.fleet.read.actions import ClickHouseActions
from collector.fleet.read.attempts import ClickHouseAttempts
from collector.fleet.read.coverage import ClickHouseCoverage
from collector.fleet.read.error_groups import ClickHouseErrorGroups
from collector.fleet.read.facets import ClickHouseFacets
from collector.fleet.read.finishes import ClickHouseFinishes
from collector.fleet.read.flows import ClickHouseFlows
from collector.fleet.read.incidents import ClickHouseIncidents
from collector.fleet.read.schedulers import ClickHouseSchedulers
from collector.fleet.read.statistics import ClickHouseStatistics
from collector.fleet.read.suspects import ClickHousePopulation
from collector.fleet.read.unfinished import ClickHouseUnfinishedJobs
from collector.history import History
from collector.history.causes.strata import Suspects


def clickhouse_history(store: ClickHouse) -> History:
    return History(
        finishes=ClickHouseFinishes(store),
        unfinished=ClickHouseUnfinishedJobs(store),
        attempts=ClickHouseAttempts(store),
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
