"""`History`: all that the pages, the API and `hoofprint search` can ask of a history.

Each module here is one topic, with the types of its rows and a class of its questions. The class
holds the logic, and leaves to each store only what its SQL must do. It takes values that are
already parsed, knows no HTTP, and blocks until it has the answer.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # The collector uses a few of the topics, and should not load the others.
    from collector.history.actions import Actions
    from collector.history.attempts import Attempts
    from collector.history.causes.strata import Suspects
    from collector.history.coverage import Coverage
    from collector.history.error_groups import ErrorGroups
    from collector.history.finishes import Finishes
    from collector.history.flows import Flows
    from collector.history.incidents import Incidents
    from collector.history.schedulers import Schedulers
    from collector.history.statistics import Statistics
    from collector.history.tallies import Facets
    from collector.history.unfinished import UnfinishedJobs


@dataclass(frozen=True)
class History:
    finishes: Finishes
    unfinished: UnfinishedJobs
    attempts: Attempts
    flows: Flows
    statistics: Statistics
    error_groups: ErrorGroups
    coverage: Coverage
    incidents: Incidents
    schedulers: Schedulers
    facets: Facets
    suspects: Suspects
    actions: Actions
