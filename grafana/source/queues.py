"""Queues: what is waiting, for how long, and when it will be done."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from grafana.source.layout import (
    Column,
    attempts_link,
    cell,
    console_link,
    dashboard,
    jobs_link,
    label,
)
from grafana.source.prometheus import JOB, QUEUE, chart, figure, grid, rate, variables


def _depth(state: str) -> str:
    return f"sum by (queue) (bullmq_queue_{state}{{{QUEUE}}})"


_BACKLOG = f"({_depth('waiting')} + {_depth('prioritized')} + {_depth('paused')})"
_OLDEST = f"max by (queue) (bullmq_queue_oldest_waiting_age_seconds{{{QUEUE}}})"
_PAUSED = f"max by (queue) (bullmq_queue_is_paused{{{QUEUE}}})"
_LIMITED = f"max by (queue) (bullmq_queue_rate_limited{{{QUEUE}}})"
_LONGEST_RUN = f"max by (queue) (bullmq_queue_oldest_active_age_seconds{{{QUEUE}}})"
_THROWN = rate("bullmq_job_attempts_failed_total", QUEUE, "queue")
_INCIDENTS = f"sum by (queue, kind) (hoofprint_incidents{{{QUEUE}}})"
_OVERDUE = f"max by (queue, scheduler) (bullmq_scheduler_overdue_seconds{{{QUEUE}}})"
_DRAIN = f"{_BACKLOG} / (sum by (queue) (rate(bullmq_jobs_finished_total{{{QUEUE}}}[5m])) > 0)"


def build() -> Dashboard:
    def per_queue(title: str, description: str, unit: str, query: str) -> object:
        live = console_link("Live queue", f"/queue/{label('queue')}")
        return chart(title, description, unit, {"{{queue}}": query}).data_links([live])

    queue_links = [
        console_link("Live queue", f"/queue/{cell('Queue')}"),
        jobs_link("Failed jobs", f"queue={cell('Queue')}&state=Failed"),
        attempts_link(f"queue={cell('Queue')}"),
    ]
    return dashboard(
        "queues",
        "Queues",
        "What BullMQ's queues hold now.",
        variables("queue"),
        figure("Backlog", "Jobs ready to run, paused queues included.", "short", f"sum{_BACKLOG}"),
        figure("Active", "Jobs that workers are running.", "short", f"sum({_depth('active')})"),
        figure(
            "Longest wait",
            "Age of the oldest waiting job in a queue that is not paused.",
            "s",
            f"max({_OLDEST} unless {_PAUSED} == 1)",
            red_from=900,
        ),
        figure("Paused queues", "Workers take no job from these.", "short", f"sum({_PAUSED})"),
        figure(
            "Failed attempts",
            "Runs that threw or stalled, including those of jobs that are still retrying.",
            "ops",
            f"sum({_THROWN})",
        ),
        figure("Longest run", "Age of the oldest active job.", "s", f"max({_LONGEST_RUN})"),
        figure(
            "Rate-limited queues",
            "Queues under a rate limit, as BullMQ's getRateLimitTtl() tells it.",
            "short",
            f"sum({_LIMITED})",
        ),
        figure(
            "Open incidents",
            "Trouble that Hoofprint has found and that goes on. History describes each.",
            "short",
            # No series exists while none is open. The second term gives 0 if the collector runs.
            f"sum({_INCIDENTS}) or 0 * sum(hoofprint_redis_up{{{JOB}}})",
            red_from=1,
        ).links([console_link("Incidents", "/incidents")]),
        grid(
            "Queues",
            "Each queue at the end of the time range. Backlog is waiting, prioritized and paused "
            "jobs. Completed and Failed are what Redis still retains. Errors/min counts the runs "
            "that throw or stall, including those of jobs that are still retrying.",
            Column("Queue", "queue", links=queue_links),
            [
                Column("Backlog", _BACKLOG, "short", width=100),
                Column("Oldest", _OLDEST, "s", width=100),
                Column("Time to drain", _DRAIN, "s", width=130),
                Column("Active", _depth("active"), "short", width=80),
                Column("Delayed", _depth("delayed"), "short", width=95),
                Column("Awaiting children", _depth("waiting_children"), "short", width=155),
                Column("Completed", _depth("completed"), "short", width=115),
                Column("Failed", _depth("failed"), "short", width=85),
                Column("Errors/min", f"60 * {_THROWN}", "short", width=105),
                Column("Paused", _PAUSED, "bool_yes_no", width=90),
            ],
            sort="Backlog",
        ),
        chart(
            "Incidents",
            "Open incidents by queue and kind. The chart is empty while nothing is wrong.",
            "short",
            {"{{queue}} / {{kind}}": _INCIDENTS},
            stacked=True,
        ).data_links([console_link("Incidents", f"/incidents?queue={label('queue')}")]),
        chart(
            "Overdue schedulers",
            "How long ago each overdue scheduler should have run. The chart is empty while all "
            "are on time.",
            "s",
            {"{{queue}} / {{scheduler}}": f"{_OVERDUE} > 0"},
        ).data_links([console_link("Schedulers", f"/schedulers?queue={label('queue')}")]),
        per_queue("Backlog by queue", "Waiting, prioritized and paused jobs.", "short", _BACKLOG),
        per_queue(
            "Oldest waiting job", "How long the oldest job has been ready to run.", "s", _OLDEST
        ),
        per_queue(
            "Time to drain",
            "How long the backlog would take at the finish rate of the last five minutes, if no "
            "job were added. A queue that finishes nothing has no line.",
            "s",
            _DRAIN,
        ),
        per_queue(
            "Active jobs",
            "A line that stays at its peak suggests that every worker is busy.",
            "short",
            _depth("active"),
        ),
        per_queue(
            "Oldest active job",
            "How long the longest-running job has been active. A line that keeps rising is a "
            "stuck job, which History lists under Running now.",
            "s",
            _LONGEST_RUN,
        ),
        per_queue(
            "Rate limited",
            "Whether a rate limit applies. Redis does not hold a worker's own limit, "
            "so this also shows any window in which such a limiter counts jobs.",
            "bool_yes_no",
            _LIMITED,
        ),
        chart(
            "Failed attempts by queue",
            "Runs that threw or stalled. In a retry storm this rises along with the delayed jobs.",
            "ops",
            {"{{queue}}": _THROWN},
        )
        .data_links([attempts_link(f"queue={label('queue')}")])
        .span(24),
        per_queue("Delayed jobs", "Scheduled, or between attempts.", "short", _depth("delayed")),
        per_queue(
            "Stalls",
            "Jobs whose worker died or blocked its event loop for longer than the lock lasts.",
            "ops",
            rate("bullmq_jobs_stalled_total", QUEUE, "queue"),
        ),
    ).build()
