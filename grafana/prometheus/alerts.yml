# Each alert has a section of its name in docs/troubleshooting.md.
#
# The Helm chart rewrites three things here: `job!=""` becomes its release's job, and the addresses
# with ports 3000 and 8080 become those of your Grafana and your console.
groups:
  - name: hoofprint
    rules:
      # `up == 0` would miss a target that has left service discovery.
      - alert: HoofprintCollectorDown
        expr: |
          group by (job) (last_over_time(hoofprint_redis_up{job!=""}[6h]))
          unless group by (job) (hoofprint_redis_up{job!=""})
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The collector is not being scraped.
          description: "{{ $labels.job }} has stopped reporting. If it is down, no history is recorded."
          dashboard_url: &self http://localhost:3000/d/hoofprint-self?var-job={{ $labels.job | urlquery }}

      # This and HoofprintRowsEndEarly give way to the incident, so that one trouble pages once.
      - alert: HoofprintRedisUnreachable
        expr: |
          max by (job) (hoofprint_redis_up{job!=""}) == 0
          unless on (job) last_over_time(hoofprint_incidents{job!="", kind="source_down"}[5m]) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The collector cannot reach Redis or PostgreSQL.
          description: "{{ $labels.job }} records nothing and reports no queue depths."
          dashboard_url: *self

      # No limit is exported as below zero, so taking the limit away fires this too.
      - alert: HoofprintSlotFilling
        expr: >-
          max by (job) (hoofprint_postgres_slot_retained_bytes{job!=""}
            > hoofprint_postgres_slot_limit_bytes / 2)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The replication slot is filling PostgreSQL's disk.
          description: "PostgreSQL keeps {{ $value | humanize1024 }}B of WAL for {{ $labels.job }}."
          dashboard_url: *self

      - alert: HoofprintCollectorBehind
        expr: max by (job, queue) (bullmq_workload_event_lag_seconds{job!=""}) > 15
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The collector is falling behind a queue's events.
          description: "{{ $labels.job }} is {{ $value | humanizeDuration }} behind on {{ $labels.queue }}."
          dashboard_url: *self

      # `increase` misses a counter that is born above zero, as after a restart that outlasted a
      # stream. The second half finds those.
      - alert: HoofprintHistoryGap
        expr: |
          sum by (job, queue, reason) (
            increase(hoofprint_history_gaps_total{job!=""}[15m]) > 0
            or (
              hoofprint_history_gaps_total{job!=""} > 0
              unless last_over_time(hoofprint_history_gaps_total{job!=""}[1h] offset 15m)
            )
          )
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Finishes may be missing from the history.
          description: "{{ $labels.job }} found a gap in {{ $labels.queue }} ({{ $labels.reason }})."
          dashboard_url: &history http://localhost:3000/d/hoofprint-history?var-queue={{ $labels.queue | urlquery }}

      - alert: HoofprintWritesDropped
        expr: sum by (job) (increase(bullderdash_store_writes_dropped_total{job!=""}[10m])) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Finishes are being dropped because the disk is not keeping up.
          description: '{{ $labels.job }} dropped about {{ $value | printf "%.0f" }} in 10 minutes.'
          dashboard_url: *self

      - alert: HoofprintWritesFailing
        expr: |
          sum by (job) (increase(bullderdash_store_write_errors_total{job!=""}[10m])) > 0
          or max by (job) (hoofprint_store_shortage{job!="", cause="full"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Writes to the history file are failing.
          description: "The log of {{ $labels.job }} names the cause, such as a full disk."
          dashboard_url: *self

      - alert: HoofprintRowsEndEarly
        expr: |
          max by (job, cause) (hoofprint_store_shortage{job!="", cause=~"disk|max_.*"}) == 1
          unless on (job) last_over_time(hoofprint_incidents{job!="", kind="history_full"}[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Jobs are being deleted before their time.
          description: "The history of {{ $labels.job }} has reached its limit, {{ $labels.cause }}."
          dashboard_url: *self

      - alert: HoofprintRetentionBehind
        expr: |
          max by (job) (hoofprint_store_retention_lag_seconds{job!=""}) > 1800
          or max by (job) (
            hoofprint_store_used_bytes{job!=""} / (hoofprint_store_max_bytes{job!=""} > 0)
          ) > 1.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Retention is not keeping up.
          description: "{{ $labels.job }} has a sweep 30 minutes overdue, or is 20% over its byte cap."
          dashboard_url: *self

      # A notice that fails is tried again at least once a minute.
      - alert: HoofprintNoticesFailing
        expr: sum by (job) (increase(hoofprint_notice_errors_total{job!=""}[3m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Notices of incidents are not arriving.
          description: "The log of {{ $labels.job }} names the receiver and its answer."
          dashboard_url: *self

      - alert: HoofprintShippingBehind
        expr: max by (job) (hoofprint_ship_lag_seconds{job!=""}) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The history is not reaching ClickHouse.
          description: "The fleet's console is {{ $value | humanizeDuration }} behind {{ $labels.job }}."
          dashboard_url: *self

      # The gauge falls when old gaps expire, which `increase` would take for a counter's reset.
      # The second half finds a rise while the collector was not being scraped.
      - alert: HoofprintUnshippedRowsLost
        expr: |
          max by (job) (hoofprint_ship_lost_rows{job!=""})
          - min by (job) (min_over_time(hoofprint_ship_lost_rows{job!=""}[15m])) > 0
          or max by (job) (hoofprint_ship_lost_rows{job!=""})
          - last_over_time(max by (job) (hoofprint_ship_lost_rows{job!=""})[6h:1m] offset 15m) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A cap has deleted rows that ClickHouse never got.
          description: '{{ $labels.job }} has just lost {{ $value | printf "%.0f" }} rows for good.'
          dashboard_url: *self

  - name: bullmq
    rules:
      - alert: BullMQOldWaitingJobs
        expr: |
          max by (job, queue) (bullmq_queue_oldest_waiting_age_seconds{job!=""}) > 900
          unless max by (job, queue) (bullmq_queue_is_paused{job!=""}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Jobs are waiting too long.
          description: "The oldest job in {{ $labels.queue }} has waited {{ $value | humanizeDuration }}."
          dashboard_url: &queues http://localhost:3000/d/hoofprint-queues?var-queue={{ $labels.queue | urlquery }}

      # The floor of five failures keeps a quiet queue from alerting on one bad job.
      - alert: BullMQHighFailureRatio
        expr: |
          (
            sum by (job, queue) (increase(bullmq_jobs_finished_total{job!="", result="failed"}[10m]))
            >= 5
          )
          / sum by (job, queue) (increase(bullmq_jobs_finished_total{job!=""}[10m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Many jobs are failing.
          description: "{{ $value | humanizePercentage }} of the jobs in {{ $labels.queue }} failed in 10 minutes."
          dashboard_url: *history

  # The collector has already waited before it opens an incident, so these have no `for`. Looking
  # back five minutes keeps an alert from ending and firing again while the collector restarts.
  # Where a kind's harm varies, the collector says how severe it is.
  - name: incidents
    rules:
      - alert: BullMQRetryStorm
        expr: max by (job, queue) (last_over_time(hoofprint_incidents{job!="", kind="retry_storm"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Many jobs are retrying on one error.
          description: "An error has risen far above its usual share of the runs in {{ $labels.queue }}."
          dashboard_url: *history
          console_url: http://localhost:8080/console?queue={{ $labels.queue | urlquery }}&errored=true&since_ms=3600000

      - alert: BullMQFailureSpike
        expr: max by (job, queue) (last_over_time(hoofprint_incidents{job!="", kind="failure_spike"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Far more jobs are failing than usual.
          description: "Failures have risen far above their usual share in {{ $labels.queue }}."
          dashboard_url: *history
          console_url: http://localhost:8080/console?queue={{ $labels.queue | urlquery }}&state=Failed&since_ms=3600000

      - alert: BullMQNewError
        expr: max by (job, queue) (last_over_time(hoofprint_incidents{job!="", kind="new_error"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Jobs are throwing a new error.
          description: "Several jobs have thrown an error that is new in {{ $labels.queue }}."
          dashboard_url: *history
          console_url: http://localhost:8080/errors?queue={{ $labels.queue | urlquery }}&new_since_ms=86400000

      - alert: BullMQSchedulerOverdue
        expr: max by (job, queue) (last_over_time(hoofprint_incidents{job!="", kind="scheduler_overdue"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A scheduler is not running.
          description: "A scheduler is late or has lost its next job in {{ $labels.queue }}."
          dashboard_url: *queues
          console_url: http://localhost:8080/schedulers?queue={{ $labels.queue | urlquery }}

      - alert: BullMQJobStuck
        expr: max by (job, queue, severity) (last_over_time(hoofprint_incidents{job!="", kind="job_stuck"}[5m])) > 0
        labels: {severity: '{{ or $labels.severity "warning" }}'}
        annotations:
          summary: A job is running far longer than usual.
          description: "A job has outlasted the usual run time of its name in {{ $labels.queue }}."
          dashboard_url: *queues
          console_url: http://localhost:8080/queue/jobs?queue={{ $labels.queue | urlquery }}&state=active

      - alert: BullMQFlowBlocked
        expr: max by (job, queue) (last_over_time(hoofprint_incidents{job!="", kind="flow_blocked"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A flow waits for a child that has failed.
          description: "A parent will wait until its failed child is retried or removed, in {{ $labels.queue }}."
          dashboard_url: *queues
          console_url: http://localhost:8080/queue/jobs?queue={{ $labels.queue | urlquery }}&state=waiting-children

      - alert: BullMQQueueStuck
        expr: max by (job, queue, severity) (last_over_time(hoofprint_incidents{job!="", kind="queue_stuck"}[5m])) > 0
        labels: {severity: '{{ or $labels.severity "critical" }}'}
        annotations:
          summary: Jobs are waiting and no worker takes them.
          description: "No worker is taking the waiting jobs of {{ $labels.queue }}."
          dashboard_url: *queues
          console_url: http://localhost:8080/queue/jobs?queue={{ $labels.queue | urlquery }}&state=waiting

      - alert: BullMQBacklog
        expr: max by (job, queue) (last_over_time(hoofprint_incidents{job!="", kind="backlog"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Jobs wait far longer than usual.
          description: "{{ $labels.queue }} is not catching up with its jobs."
          dashboard_url: *queues
          console_url: http://localhost:8080/console?queue={{ $labels.queue | urlquery }}&status=waiting

      - alert: BullMQSlowdown
        expr: max by (job, queue, severity) (last_over_time(hoofprint_incidents{job!="", kind="slowdown"}[5m])) > 0
        labels: {severity: '{{ or $labels.severity "warning" }}'}
        annotations:
          summary: Runs take far longer than usual.
          description: "Many runs have become slow in {{ $labels.queue }}."
          dashboard_url: *history
          console_url: http://localhost:8080/incidents?queue={{ $labels.queue | urlquery }}

      - alert: BullMQTrafficStopped
        expr: max by (job, queue) (last_over_time(hoofprint_incidents{job!="", kind="traffic_stopped"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Jobs that usually arrive do not.
          description: "No job is being added to {{ $labels.queue }}."
          dashboard_url: *queues
          console_url: http://localhost:8080/incidents?queue={{ $labels.queue | urlquery }}

      - alert: BullMQCrashLoop
        expr: max by (job, queue) (last_over_time(hoofprint_incidents{job!="", kind="crash_loop"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: A job stalls again and again.
          description: "A job may be killing the workers of {{ $labels.queue }}."
          dashboard_url: *queues
          console_url: http://localhost:8080/incidents?queue={{ $labels.queue | urlquery }}

      - alert: BullMQSchedulerFailing
        expr: max by (job, queue) (last_over_time(hoofprint_incidents{job!="", kind="scheduler_failing"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A scheduler's latest runs have all failed.
          description: "A scheduler keeps failing in {{ $labels.queue }}."
          dashboard_url: *history
          console_url: http://localhost:8080/schedulers?queue={{ $labels.queue | urlquery }}

      - alert: BullMQErrorRegressed
        expr: max by (job, queue) (last_over_time(hoofprint_incidents{job!="", kind="error_regressed"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: An error is back.
          description: "An error that was resolved or long gone has returned in {{ $labels.queue }}."
          dashboard_url: *history
          console_url: http://localhost:8080/incidents?queue={{ $labels.queue | urlquery }}

      - alert: BullMQSourceDown
        expr: max by (job, queue) (last_over_time(hoofprint_incidents{job!="", kind="source_down"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Redis or PostgreSQL cannot be read.
          description: "{{ $labels.job }} records nothing and watches no queue."
          dashboard_url: *self
          console_url: http://localhost:8080/incidents?kind=source_down

      - alert: BullMQHistoryFull
        expr: max by (job, queue, severity) (last_over_time(hoofprint_incidents{job!="", kind="history_full"}[5m])) > 0
        labels: {severity: '{{ or $labels.severity "warning" }}'}
        annotations:
          summary: The history is losing rows.
          description: "{{ $labels.job }} ends rows before their time, or cannot write."
          dashboard_url: *self
          console_url: http://localhost:8080/incidents?kind=history_full
