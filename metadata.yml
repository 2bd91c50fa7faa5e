# Datasette's configuration, and the SQL behind /v1.
#
# A query with an `operation` (its label in the metrics) is run by `History`, in
# collector/store/read/, which also has the private SQL functions. The reader binds parsed
# values: null for an absent parameter, and a JSON array for `queue` and `name`. It decodes the
# `json_columns`. Under /history/ each parameter is wrapped in a call that parses it, so that the
# same SQL takes the text of a URL. The queries without an `operation` are examples.
#
# A search runs first, with the parameters in `takes`, and what it finds is bound as `:keys`. The
# `:rows` of facets and suspects are counted in Python, so their SQL only serves the editor.
# What derives from actions is bound too: the `:statuses` of errors, and mutes and deploys.
#
# A name in double braces is replaced by the fragment of that name. The fragments search_row and
# search_object hold the fields of SEARCH_ROW in collector/store/schema.py.
title: Hoofprint

fragments:
  parent: |
    iif(parent_id = '', null, json_object('queue', parent_queue, 'id', parent_id)) as parent
  root: |
    iif(root_id = '', null, json_object('queue', root_queue, 'id', root_id)) as root
  # The worker and the error of a job's last run are stored in the job's own row.
  runs: |
    (
      select json_group_array(json_object(
        'ready_at', value ->> 0, 'started_at', value ->> 1,
        'ended_at', value ->> 2, 'outcome', value ->> 3,
        'worker', coalesce(value ->> 4, iif(is_last, worker, '')),
        'error', coalesce(value ->> 5, iif(is_last and value ->> 3 = 'failed', last_error, ''))
      )) from (select value, key = json_array_length(runs) - 1 as is_last from json_each(runs))
    ) as runs
  # The columns of an unfinished job before and after its `data`.
  unfinished_row: |
    id, queue, name, status, status_since, created_at, due_at, attempts, max_attempts,
    last_error, worker, trace_id, payload,
  unfinished_row_end: deduplication_id, kept_id, count, cast(seq as text) as key
  attempt_row: |
    id, queue, name, attempt, outcome, started_at, ended_at, worker, error, error_group,
    created_at, cast(seq as text) as key
  # The filters that finishes, unfinished jobs and attempts share.
  shared_filters: q query id queue name worker scheduler_id error_group trace_id since_ms until_ms
  search_filters: |
    {{shared_filters}} state errored stalled min_duration_ms
  # The rows that a search has found, with their places.
  found: (select value as seq, key as place from json_each(:keys))
  # The root job of a row's flow. A job without a parent is its own root.
  flow_root: |
    iif(root_id = '', queue, root_queue) as flow_queue, iif(root_id = '', id, root_id) as flow_id
  in_flow: |
    (:queue is null or flow_queue in (select value from json_each(:queue)))
    and flow_id = coalesce(:root_id, flow_id)
  in_queue: |
    (:queue is null or queue in (select value from json_each(:queue)))
  filters: |
    {{in_queue}}
    and (:name is null or name in (select value from json_each(:name)))
    and state = coalesce(:state, state)
  # Some applications make a queue for each task, so unless queues are chosen, this keeps those that
  # the next sweep will leave: the present ones, the last 1,000 to vanish, and the first of all.
  in_listed_queue: |
    queue in (
      select value from json_each(:queue)
      union all select queue from streams where :queue is null and vanished_at is null
      union all select * from (
        select queue from streams where :queue is null order by vanished_at desc limit 1000
      )
      union all select * from (
        select queue from streams where :queue is null order by recorded_since limit 1
      )
    )
  # An id that only earlier rules gave selects the groups that its errors are in today.
  in_group: |
    (:error_group is null or error_group in (
      select :error_group union select error_group from earlier_groups where earlier = :error_group
        and not exists (select 1 from error_queues where error_group = :error_group)
    ))
  shown_group: coalesce(:error_group, error_group)
  # The times of several rows, and the sample of the newest: with its time in front, it sorts last.
  sightings: |
    min(first_seen) as first_seen, max(last_seen) as last_seen,
    substr(max(format('%020d', last_seen) || sample), 21) as sample
  # A time range is read in parts: totals of some span, or rows where the span is 0.
  # A part at an edge may be only for the queues that retention has swept so far.
  part_columns: |
    value ->> 'span' as part_span, value ->> 'from_ms' as from_ms, value ->> 'to_ms' as to_ms,
    value ->> '$.swept_to[0]' as least_swept, value ->> '$.swept_to[1]' as most_swept
  swept_to: select swept_to from (select kind, queue as swept_queue, to_ms as swept_to from swept)
  in_part: |
    (least_swept is null or coalesce((
      {{swept_to}}
      where kind = state and swept_queue = queue
    ), 0) between least_swept and most_swept)
  attempt_in_part: |
    (least_swept is null or coalesce((
      {{swept_to}}
      where kind = 'attempts' and swept_queue = queue
    ), 0) between least_swept and most_swept)
  # Followed by the split to read: by 'error' group, by 'name', or by 'both'.
  from_totals: |
    from parts cross join totals on span = part_span and start >= from_ms and start < to_ms
    where
      {{filters}}
      and {{in_part}}
      and split =
  from_rows: |
    from parts cross join jobs on part_span = 0 and seq >= from_ms << 10 and seq < to_ms << 10
    where
      {{filters}}
      and {{in_part}}
  parts_by_step: |
    parts as materialized (
      select
        {{part_columns}}
      from json_each(seen_parts(:since_ms, :until_ms, (select steps ->> 'step_ms' from timeline)))
    )
  finishes_per_step: |
    timeline as materialized (
      select timeline(:since_ms, :until_ms, :step_ms, 180) as steps
    ),
    {{parts_by_step}},
    steps (time_ms, step_ms, until_ms) as (
      select steps ->> 'first_ms', steps ->> 'step_ms', steps ->> 'until_ms' from timeline
      where steps ->> 'first_ms' < steps ->> 'until_ms'
      union all
      select time_ms + step_ms, step_ms, until_ms from steps
      where time_ms + step_ms < until_ms
    ),
    -- One range read per step, because grouping would sort every total first.
    sums as materialized (
      select time_ms, step_ms, (
        select json_array(
          sum(seen), sum(failed), sum(errored),
          sum(run_sum) / sum(run_count), iif(sum(run_count), max(run_max), null),
          sum(wait_sum) / sum(wait_count), iif(sum(wait_count), max(wait_max), null)
        ) from (
          select sum(seen) as seen, sum(seen) filter (where state = 'Failed') as failed,
            sum(errored) as errored,
            sum(run_count) as run_count, sum(run_sum) as run_sum, max(run_max) as run_max,
            sum(wait_count) as wait_count, sum(wait_sum) as wait_sum,
            max(wait_max) as wait_max
          from parts cross join totals on span = part_span
            and split = case when :name is null then 'error'
              when :error_group is null then 'name' else 'both' end
            and start >= max(from_ms, time_ms) and start < min(to_ms, time_ms + step_ms)
          where
            {{filters}}
            and {{in_part}}
            and {{in_group}}
          union all
          select count(*), sum(state = 'Failed'), sum(errored),
            count(duration_ms), sum(duration_ms), max(duration_ms),
            count(wait_ms), sum(wait_ms), max(wait_ms)
          from parts cross join jobs on part_span = 0
            and seq >= max(from_ms, time_ms) << 10
            and seq < min(to_ms, time_ms + step_ms) << 10
          where
            {{filters}}
            and {{in_part}}
            and {{in_group}}
        )
      ) as figures
      from steps
    ),
    finishes_per_step as (
      select time_ms, step_ms,
        (figures ->> 0) - coalesce(figures ->> 1, 0) as completed,
        coalesce(figures ->> 1, 0) as failed,
        coalesce(figures ->> 2, 0) - coalesce(figures ->> 1, 0) as recovered,
        figures ->> 3 as duration_avg_ms, figures ->> 4 as duration_max_ms,
        figures ->> 5 as wait_avg_ms, figures ->> 6 as wait_max_ms
      from sums
    )
  # Runs and waits: a histogram of each total, or a value of each row.
  times_of_totals: |
    iif(run_count, run_max, null) as run_max, run_histogram, null as run,
    iif(wait_count, wait_max, null) as wait_max, wait_histogram, null as wait
  times_of_rows: duration_ms, null, duration_ms, wait_ms, null, wait_ms
  times: |
    parts as materialized (
      select
        {{part_columns}}
      from json_each(seen_parts(:since_ms, :until_ms, 3600000))
    ),
    times as (
      select queue, name, seen, iif(state = 'Failed', seen, 0) as failed,
        {{times_of_totals}}
      {{from_totals}} 'name'
      union all
      select queue, name, 1, state = 'Failed',
        {{times_of_rows}}
      {{from_rows}}
    )
  p95: |
    percentiles(
      cast(group_concat(run_histogram, '') as blob), group_concat(run), max(run_max)
    ) ->> 1,
    percentiles(
      cast(group_concat(wait_histogram, '') as blob), group_concat(wait), max(wait_max)
    ) ->> 1
  # The range's failed attempts, in parts no longer than the `step_ms` of a table `steps`.
  attempt_counts: |
    attempt_parts as materialized (
      select
        {{part_columns}}
      from json_each(
        attempt_parts(:since_ms, :until_ms, (select step_ms from steps), :name is not null)
      )
    ),
    attempt_counts as (
      select queue, error_group, start, attempts
      from attempt_parts
      cross join attempt_totals on span = part_span and start >= from_ms and start < to_ms
      where {{in_queue}}
        and {{attempt_in_part}}
      union all
      select queue, error_group, ended_at, 1
      from attempt_parts
      cross join attempts on part_span = 0 and seq >= from_ms << 10 and seq < to_ms << 10
      where {{in_queue}}
        and {{attempt_in_part}}
        and (:name is null or name in (select value from json_each(:name)))
    )
  page: limit :limit offset coalesce(:offset, 0)

databases:
  history:
    title: SQL
    description: Finishes, unfinished jobs and failed attempts of BullMQ. Times are epoch milliseconds.
    tables:
      jobs:
        description: One row per finish. The job_records view adds payloads.
        sort_desc: seq
        sortable_columns: [seq, duration_ms, wait_ms]
        facets: [queue, name, state, errored]
        size: 50
        label_column: id
        fts_pk: seq
        columns: &job_columns
          seq: The key of this finish, in finish order. The API calls it record.
          id: BullMQ's job id. Several finishes may share it.
          queue: The queue's name.
          name: The job's name; empty if it was never seen.
          state: Completed or Failed.
          finished_at: When the job finished.
          created_at: When the job was added; 0 if unknown.
          duration_ms: How long the last run took; null if unknown.
          wait_ms: How long the job was ready before a worker took it; null if unknown.
          attempts: BullMQ's count of attempts. It may be short by unknown_runs.
          unknown_runs: How many of its runs may or may not have thrown.
          stalls: How often a worker lost the job.
          errored: 1 if the job failed or one of its runs threw.
          last_error: The latest error, also of a job that then completed.
          error_group: The fingerprint that similar errors share.
          payload: Whether the payload is full, cut, skipped or missed.
          trace_id: The flow root's job id, the job's own, or a value of STORE_TRACE_KEYS.
          otel_trace_id: The OpenTelemetry trace that added the job.
          execution_depth: The distance from the flow's root.
          parent_queue: The parent's queue in a flow.
          parent_id: The parent's job id in a flow.
          worker: The worker's name, if it has one.
          scheduler_id: The job scheduler that added the job.
          source: "How the row arrived: stream, repair, backfill or import."
          resolved_at: For a failure, when a manual retry of the job completed; else null.
      job_records:
        description: Every finish with its payload, options, result and stack traces.
        sort_desc: seq
        sortable_columns: [seq]
        size: 20
        columns: &record_columns
          <<: *job_columns
          finished: finished_at as UTC text.
          data: The payload as JSON, redacted; null if it was not kept.
          opts: The job's options as JSON.
          result: The return value as JSON.
          stacktrace: A JSON array of stack traces.
          logs: A JSON array of job.log() lines; null if none were kept.
          progress: The last progress as JSON; null if none was kept.
      failures:
        description: The rows of job_records whose state is Failed.
        sort_desc: seq
        sortable_columns: [seq]
        size: 20
        columns: *record_columns
      unfinished_jobs:
        description: Jobs with no finish, which are still open or will never finish.
        sort_desc: seq
        sortable_columns: [seq]
        size: 20
        columns:
          seq: The key of this row, in the order of storing. It is no time.
          id: BullMQ's job id.
          queue: The queue's name.
          name: The job's name; empty if it was never seen.
          status: >-
            waiting, delayed, retrying, active, waiting-children, removed, deduplicated or vanished.
          status_since: Since when it has that status.
          created_at: When the job was added; 0 if unknown.
          due_at: When its delay or backoff ends; else null.
          attempts: How many of its attempts have failed.
          max_attempts: How many attempts it may make; null if unknown.
          stalls: How often a worker lost the job.
          last_error: The latest error.
          error_group: The fingerprint that similar errors share.
          trace_id: As in jobs.
          otel_trace_id: As in jobs.
          execution_depth: The distance from the flow's root.
          parent_queue: The parent's queue in a flow.
          parent_id: The parent's job id in a flow.
          worker: The worker of its latest run, if that has a name.
          scheduler_id: The job scheduler that added the job.
          deduplication_id: The key of a deduplicated job; empty for a repeated custom id.
          kept_id: The job that was kept instead of a deduplicated one.
          count: How many deduplicated jobs the row stands for; else 1.
          payload: Whether the payload is full, cut, skipped or missed.
          data: The payload as JSON, redacted; null if it was not kept.
          opts: The job's options as JSON.
          stacktrace: A JSON array of stack traces.
          logs: A JSON array of job.log() lines; null if none were kept.
          progress: The last progress as JSON; null if none was kept.
      unfinished_coverage:
        description: For each followed queue, whether its unfinished jobs may be incomplete.
        columns:
          queue: The queue's name.
          scanned_at: When they were last compared with Redis; null if never.
          problem: "Why some may be missing: off, refused, left_out or reading; else null."
      failed_attempts:
        description: One row for each run that threw or stalled, the final one included.
        sort_desc: seq
        sortable_columns: [seq]
        size: 20
        columns:
          seq: The key of this attempt, in the order of ended_at. seq_at() works on it.
          ended: ended_at as UTC text.
          id: BullMQ's job id.
          queue: The queue's name.
          name: The job's name.
          attempt: Which attempt it was, from 1. A stall does not use its attempt up.
          outcome: retried, failed (for good) or stalled.
          started_at: When the run began; null if unknown.
          ended_at: When it threw, or when its stall was noticed.
          worker: The name of the worker that ran it, if known.
          error: The message; empty for a stall, or if it could not be read.
          error_group: The fingerprint that similar errors share.
          stack: The stack trace; empty if it is missing.
          trace_id: As in jobs.
          created_at: When the job was added. With queue and id, it identifies the job.
      hourly_totals:
        description: Counts and times per hour, queue, name and state. They outlive the rows.
        columns:
          hour: The hour as UTC text.
          hour_ms: The start of the hour.
          queue: The queue's name.
          name: The job's name. Rare names become __other__ once their rows are gone.
          state: Completed or Failed.
          jobs: How many finished.
          errored: How many of them failed or had a run that threw.
          avg_duration_ms: The mean run time.
          max_duration_ms: The longest run time.
          avg_wait_ms: The mean wait.
          max_wait_ms: The longest wait.
      queue_series:
        description: Jobs added and jobs waiting, per queue and minute, ten minutes or hour.
        sortable_columns: []
        columns:
          span: The period's length in ms. Choose one, or each job counts three times.
          start: The start of the period. There is no row if no job was added or waited.
          queue: The queue's name. A row with none says that a collector was looking.
          added: How many jobs were added.
          added_minutes: Bit n says that a job was added in minute n of the period.
          waiting: The most jobs that were seen to wait.
          oldest_wait_ms: The longest that the oldest of them was seen to have waited.
      _sqlite_migrations: &private {hidden: true}
      actions: *private
      swept: *private
      swept_hours: *private
      outbox: *private
      attempt_totals: *private
      attempts: *private
      attempts_terms: {allow: false, hidden: true}
      attempts_text: {allow: false}
      earlier_groups: *private
      error_groups: *private
      error_queues: *private
      gaps: *private
      incidents: *private
      job_contents: *private
      job_details: {allow: false}
      jobs_terms: {allow: false, hidden: true}
      jobs_text: {allow: false}
      meta: *private
      purged: *private
      purged_unfinished: *private
      schedulers: *private
      shared_opts: *private
      sqlite_sequence: *private
      streams: *private
      totals: *private
      unfinished: *private
      unfinished_details: *private
      unfinished_scans: *private
      unfinished_terms: {allow: false, hidden: true}
      unfinished_text: {allow: false}
      unfinished_totals: *private

    queries:
      search:
        title: Search
        description: /v1/search. The newest finishes that match, or the slowest.
        operation: search
        takes: |
          {{search_filters}} sort limit before
        sql: |
          select
            {{search_row}}
          from {{found}} cross join jobs using (seq)
          order by place

      history_unfinished:
        title: Unfinished jobs
        description: /v1/unfinished. Jobs with no finish, the last to be stored first.
        operation: unfinished
        takes: |
          {{shared_filters}} errored stalled status limit before
        sql: |
          select
            {{unfinished_row}} data,
            {{unfinished_row_end}}
          from unfinished join unfinished_details using (seq)
          where seq in (select value from json_each(:keys))
          order by seq desc

      history_attempts:
        title: Failed attempts
        description: /v1/attempts. Runs that threw or stalled, newest first.
        operation: attempts
        takes: |
          {{shared_filters}} limit before
        sql: |
          select
            {{attempt_row}}
          from attempts
          where seq in (select value from json_each(:keys))
          order by seq desc

      job:
        title: One job
        description: /v1/jobs/{id}. The latest finish of an id, or the one that record names.
        operation: get
        json_columns: [stacktrace, runs, parent, root, other_finishes, logs, replayed_as]
        sql: |
          with job as materialized (
            select * from jobs where seq = (
              select max(seq) from jobs
              where id = :id and
                {{in_queue}}
                and seq = coalesce(:record, seq)
            )
          )
          select
            {{search_row}},
            data, opts, result, stacktrace,
            {{runs}},
            {{parent}},
            {{root}},
            worker, scheduler_id, stalls, source, error_group,
            (
              select json_group_array(
                {{search_object}}
              ) from (
                select * from jobs where id = :id and seq != (select seq from job)
                order by queue = (select queue from job) desc, seq desc limit 50
              )
            ) as other_finishes,
            iif(logs = '', '[]', logs) as logs, progress, resolved_at, errored, otel_trace_id,
            instr(data, '[redacted]') > 0 as redacted,
            replayed_as(queue, id, state, created_at, opts) as replayed_as
          from job join job_details using (seq)

      history_facets:
        title: Facets
        description: /v1/facets. The values of a column or a payload path among a search's matches.
        operation: facets
        takes: |
          {{search_filters}} of status field limit offset
        sql: |
          select value ->> 'value' as value, value ->> 'count' as count,
            value ->> 'sampled' as sampled, value ->> 'counted' as counted,
            value ->> 'matches' as matches
          from json_each(:rows)

      history_suspects:
        title: What stands out
        description: /v1/suspects. What sets a search's failed or slow jobs apart, strongest first.
        operation: suspects
        takes: |
          {{search_filters}} selection limit offset
        sql: |
          select value ->> 'field' as field, value ->> 'value' as value,
            value ->> 'selected' as selected, value ->> 'selected_total' as selected_total,
            value ->> 'others' as others, value ->> 'others_total' as others_total,
            value ->> 'relation' as relation, value ->> 'term' as term,
            value ->> 'summary' as summary, value ->> 'p_value' as p_value,
            value ->> 'payloads_missed' as payloads_missed
          from json_each(:rows)

      job_names:
        title: Job names
        description: /v1/stats/job-names. Exact counts of the stored rows.
        operation: stats_job_names
        sql: |
          with parts as materialized (
            select
              {{part_columns}}
            from json_each(stored_parts(:since_ms, :until_ms))
          ),
          counts as (
            select name, queue, state, stored
            {{from_totals}} 'name' and stored > 0
            union all
            select name, queue, state, 1
            {{from_rows}}
          )
          select name, queue, state, sum(stored) as count
          from counts group by name, queue, state
          order by count desc, name, queue, state
          {{page}}

      timeseries:
        title: Time series
        description: /v1/stats/timeseries. Counts, times and depths per step, zero-filled.
        operation: stats_timeseries
        sql: |
          with recursive {{finishes_per_step}},
          further as materialized (
            select time_ms, (
              select json_array(
                {{p95}}
              ) from (
                select {{times_of_totals}}
                from parts cross join totals on span = part_span and split = 'name'
                  and start >= max(from_ms, time_ms) and start < min(to_ms, time_ms + step_ms)
                where
                  {{filters}}
                  and {{in_part}}
                union all
                select {{times_of_rows}}
                from parts cross join jobs on part_span = 0
                  and seq >= max(from_ms, time_ms) << 10
                  and seq < min(to_ms, time_ms + step_ms) << 10
                where
                  {{filters}}
                  and {{in_part}}
              ) where :error_group is null
            ) as p95, iif(
              coalesce(:name, :state, :error_group) is null
                and time_ms + step_ms > (select min(start) from queue_series where span = 3600000),
              (
                -- Where only wider rows are left, they cannot tell what was added in this step.
                select json_array(
                  iif(step_ms % series_span, null, coalesce(sum(added), 0)),
                  max(waiting) filter (where seen), max(oldest) filter (where seen)
                ) from (
                  select sum(added) as added, sum(waiting) as waiting,
                    max(oldest_wait_ms) as oldest, max(queue = '') as seen
                  from queue_series
                  where span = series_span and start > time_ms - series_span
                    and start < time_ms + step_ms
                    and (queue = '' or {{in_queue}})
                  group by start
                )
              ), null
            ) as series
            from (select *, series_span(time_ms, step_ms) as series_span from steps)
          )
          select finishes_per_step.*, p95 ->> 0 as duration_p95_ms, p95 ->> 1 as wait_p95_ms,
            series ->> 0 as added, series ->> 1 as waiting, series ->> 2 as oldest_wait_ms
          from finishes_per_step join further using (time_ms) order by time_ms

      durations:
        title: Durations
        description: /v1/stats/durations. Percentiles are within 5%; counts and maxima are exact.
        operation: stats_durations
        sql: |
          with {{times}},
          page as materialized (
            select queue, name, sum(seen) as count, sum(failed) as failed,
              max(run_max) as run_max, max(wait_max) as wait_max,
              -- Histograms add up by being joined end to end.
              cast(group_concat(run_histogram, '') as blob) as run_histogram,
              cast(group_concat(wait_histogram, '') as blob) as wait_histogram,
              group_concat(run) as runs, group_concat(wait) as waits
            from times group by queue, name
            order by count desc, queue, name
            {{page}}
          ),
          ranked as materialized (
            select queue, name, count, failed, run_max, wait_max,
              percentiles(run_histogram, runs, run_max) as run,
              percentiles(wait_histogram, waits, wait_max) as wait
            from page
          )
          select queue, name, count, failed,
            run ->> 0 as duration_p50_ms, run ->> 1 as duration_p95_ms,
            run ->> 2 as duration_p99_ms, run_max as duration_max_ms,
            wait ->> 0 as wait_p50_ms, wait ->> 1 as wait_p95_ms,
            wait ->> 2 as wait_p99_ms, wait_max as wait_max_ms
          from ranked order by count desc, queue, name

      errors:
        title: Error groups
        description: /v1/errors. Similar errors together, also those of attempts that were retried.
        operation: errors
        json_columns: [queues, trend, attempts_trend, new_in]
        takes: |
          since_ms until_ms queue name state error_group new_since_ms new_in_any_queue status
          limit offset
        sql: |
          with timeline as materialized (
            select timeline(:since_ms, :until_ms, null, 30) as steps
          ),
          {{parts_by_step}},
          steps as (select steps ->> 'step_ms' as step_ms from timeline),
          {{attempt_counts}},
          -- A row without a state counts attempts.
          figures as (
            select error_group, start, queue, state, seen
            {{from_totals}} iif(:name is null, 'error', 'both')
              and error_group != '' and {{in_group}}
            union all
            select error_group, finished_at, queue, state, 1
            {{from_rows}}
              and error_group != '' and {{in_group}}
            union all
            select error_group, start, queue, null, attempts from attempt_counts
            where error_group != '' and attempts > 0 and {{in_group}}
          ),
          sums as materialized (
            select {{shown_group}} as shown,
              sum(iif(state is null, 0, seen)) as count,
              sum(iif(state is null, seen, 0)) as failed_attempts,
              sum(iif(state = 'Completed', seen, 0)) as recovered,
              json_group_array(distinct queue) filter (where :state is null or state = :state)
                as queues,
              group_concat(start || ',' || seen) filter (where state is not null) as counts,
              group_concat(start || ',' || seen) filter (where state is null) as attempt_steps
            from figures
            group by shown having count > 0 or :state is null
          ),
          everywhere as materialized (
            select shown, coalesce(max(pattern) filter (where error_group = shown), max(pattern))
                as pattern,
              {{sightings}}
            from (
              select *, {{shown_group}} as shown
              from (select id as error_group, * from error_groups)
              where
                {{in_group}}
            )
            where shown in (select shown from sums) group by shown
          ),
          in_queues as materialized (
            select shown,
              json_group_array(queue) filter (
                where first_seen >= coalesce(:new_since_ms, :since_ms)
                  and first_seen < coalesce(:until_ms, first_seen + 1)
              ) as new_in,
              {{sightings}}
            from (
              select {{shown_group}} as shown, queue,
                {{sightings}}
              from error_queues
              where {{in_queue}}
                and {{in_group}}
                and shown in (select shown from sums)
              group by shown, queue
            )
            group by shown
          ),
          statuses as materialized (select key as shown, value from json_each(:statuses)),
          page as materialized (
            select sums.*, coalesce(statuses.value, 'open') as status, pattern,
              everywhere.first_seen, everywhere.last_seen,
              iif(:queue is null, everywhere.sample, coalesce(in_queues.sample, '')) as sample,
              coalesce(iif(:queue is null, null, in_queues.first_seen), everywhere.first_seen)
                as queue_first_seen,
              coalesce(iif(:queue is null, null, in_queues.last_seen), everywhere.last_seen)
                as queue_last_seen,
              coalesce(new_in, '[]') as new_in
            from sums join everywhere using (shown) left join in_queues using (shown)
              left join statuses using (shown)
            where (:status is null or status in (select value from json_each(:status))) and (
              queue_first_seen >= coalesce(:new_since_ms, 0) or :new_in_any_queue and new_in != '[]'
            )
            order by count desc, failed_attempts desc, shown
            {{page}}
          )
          select shown as error_group, pattern, sample, count, recovered, first_seen, last_seen,
            queues, per_step((select steps from timeline), counts) as trend, failed_attempts,
            per_step((select steps from timeline), attempt_steps) as attempts_trend,
            queue_first_seen, queue_last_seen, new_in, status
          from page order by count desc, failed_attempts desc, shown

      flow:
        title: One flow
        description: /v1/flows/{trace_id}. Every finish of a trace, parents first.
        operation: flow
        json_columns: [parent]
        sql: |
          with trace as (
            select seq, execution_depth as depth,
              {{flow_root}}
            from jobs
            where :trace_id is not null and seq in (
              select rowid from jobs_fts where jobs_fts match '"§t' || hex(:trace_id) || '"'
            )
          ),
          page as (
            select seq from trace
            where
              {{in_flow}}
            order by depth, seq
            {{page}}
          )
          select
            {{search_row}},
            {{parent}},
            (select runs ->> '$[0][1]' from job_details where seq = jobs.seq) as started_at
          from jobs where seq in page order by execution_depth, seq

      queues:
        title: Queues
        description: /v1/queues. What the history holds of each queue.
        operation: queues
        sql: |
          with figures as (
            select queue, 0 as stored, 0 as with_payload from streams
            where
              {{in_listed_queue}}
            union all
            select queue, sum(stored), sum(with_payload) from totals
            where split = 'error' and span = 3600000 and stored > 0
              and start > (select min(seq) >> 10 from jobs) - 3600000
            group by start, state, queue -- The key's order, which leaves few rows to sort.
          ),
          page as materialized (
            select queue, sum(stored) as stored, sum(with_payload) as with_payload
            from figures where
              {{in_queue}}
            group by queue order by queue
            {{page}}
          )
          select queue,
            (select min(recorded_since) from streams where queue = page.queue) as recorded_since,
            stored as rows,
            (
              select rowid >> 10 from jobs_fts where jobs_fts match '"§q' || hex(queue) || '"'
              order by rowid desc limit 1
            ) as newest_finished_at,
            1.0 * with_payload / stored as payload_share, problem as unfinished_problem
          from page left join unfinished_coverage using (queue) order by queue

      history_gaps:
        title: Gaps
        description: /v1/gaps. Spans in which finishes may be missing, newest first.
        operation: gaps
        sql: |
          select queue, from_ms, to_ms, reason, status, events_lost, jobs_recovered, jobs_missing
          from gaps
          where
            {{in_queue}}
            and to_ms >= coalesce(:since_ms, to_ms)
            and from_ms < coalesce(:until_ms, from_ms + 1)
          order by to_ms desc, id desc
          {{page}}

      history_incidents:
        title: Incidents
        description: /v1/incidents. What is or was wrong. Open ones come first, then the newest.
        operation: incidents
        json_columns: [selection, cause]
        sql: |
          with page as materialized (
            select incident_row(
              {{stored_incident}}
            ) as told
            from (
              select * from incidents
              where
                {{in_queue}}
                and (:kind is null or kind in (select value from json_each(:kind)))
                and (:open is null or (closed_at is null) = :open)
                and (closed_at is null or closed_at >= coalesce(:since_ms, 0))
                and (:until_ms is null or :until_ms > max(started_at, coalesce(:since_ms, 0)))
              order by closed_at is null desc, opened_at desc, id desc
              {{page}}
            )
          )
          select
            {{incident_row}}
          from page

      mutes:
        title: Mutes
        description: /v1/mutes. Those in force, newest first. They derive from the table actions.
        operation: mutes
        takes: queue limit offset
        sql: |
          select value ->> 'mute_id' as mute_id, value ->> 'queue' as queue,
            value ->> 'kind' as kind, value ->> 'error_group' as error_group,
            value ->> 'reason' as reason, value ->> 'by' as "by", value ->> 'at' as at,
            value ->> 'until' as until
          from json_each(:rows)

      deploys:
        title: Deploys
        description: /v1/deploys. Newest first. They derive from the table actions.
        operation: deploys
        takes: queue since_ms until_ms limit offset
        sql: |
          select value ->> 'deploy_id' as deploy_id, value ->> 'name' as name,
            value ->> 'queue' as queue, value ->> 'url' as url, value ->> 'at' as at,
            value ->> 'by' as "by"
          from json_each(:rows)

      incident:
        title: Incident
        description: /v1/incidents/{incident_id}. One incident. Its timeline is put together in Python.
        operation: incident
        takes: incident_id
        json_columns: [selection, cause, timeline]
        sql: |
          with one as materialized (
            select incident_row(
              {{stored_incident}}
            ) as told
            from incidents where id = :incident_id
          )
          select
            {{incident_row}},
            :rows ->> '$[0].timeline' as timeline
          from one

      history_schedulers:
        title: Schedulers
        description: /v1/schedulers. Job schedulers and repeatable jobs. Overdue ones come first.
        operation: schedulers
        json_columns: [recent_runs]
        sql: |
          select queue, scheduler_id, name, pattern, every_ms, tz, status, next_run_at,
            last_run_at, last_state, nullif(problem, '') as problem, removed_at, recent_runs
          from schedulers
          where
            {{in_queue}}
            and (:name is null or name in (select value from json_each(:name)))
            and (:status is null or status in (select value from json_each(:status)))
          order by status != 'overdue', status != 'ok', status, removed_at desc, queue, scheduler_id
          {{page}}

      slowest_jobs:
        title: Slowest jobs of the last hour
        sql: |
          select seq, id, queue, name, state, duration_ms, wait_ms, finished_at
          from jobs
          where seq >= seq_at(unixepoch('now', '-1 hour') * 1000)
          order by duration_ms desc
          limit 50

      longest_waits:
        title: Longest waits per queue in the last day
        sql: |
          select queue, max(max_wait_ms) as max_wait_ms, hour as worst_hour, name as worst_name
          from hourly_totals
          where hour_ms >= unixepoch('now', '-1 day') * 1000
          group by queue
          order by max_wait_ms desc

      failures_by_payload_field:
        title: Failures by a payload field
        description: >-
          The newest 10,000 failures by the value of one field, such as customer.id.
          Without a field, it lists the fields that those payloads have.
          Failures whose payload cannot be read have rows of their own.
        sql: |
          with newest as materialized (
            select iif(json_valid(data), data, null) as data, payload, queue, finished
            from job_records
            where seq in (select value from json_each(
              newest_matches(json_object('state', 'Failed'), 10000)
            ))
          )
          select
            case
              when data is null
                then '(payload ' || iif(payload = 'full', 'is not JSON', payload) || ')'
              when :field = '' then item.key
              else data ->> ('$.' || :field)
            end as value,
            count(*) as failures, group_concat(distinct queue) as queues, max(finished) as latest
          from newest left join json_each(iif(:field = '', data, '[]')) as item
          group by 1
          order by failures desc
          limit 100

      quiet_schedulers:
        title: Schedulers that went quiet
        description: >-
          Those that are overdue or gone from Redis, the longest silent first.
          They stay listed after the rows of their jobs have expired.
        sql: |
          select queue, scheduler_id, status, problem,
            coalesce(pattern, 'every ' || every_ms || ' ms') as schedule,
            datetime(next_run_at / 1000, 'unixepoch') as due_utc,
            datetime(last_run_at / 1000, 'unixepoch') as last_run_utc,
            unixepoch() - coalesce(last_run_at, first_seen) / 1000 as quiet_seconds
          from schedulers
          where status in ('overdue', 'removed')
          order by status, quiet_seconds desc
          limit 100

      failure_rate_by_hour:
        title: Failure rate by hour in the last day
        sql: |
          select hour, queue, sum(jobs) as jobs,
            round(100.0 * sum(iif(state = 'Failed', jobs, 0)) / sum(jobs), 1) as percent_failed
          from hourly_totals
          where hour_ms >= unixepoch('now', '-1 day') * 1000
          group by hour, queue
          order by hour desc, queue

      got_slower:
        title: Names that got slower
        description: The mean run time since the start of last hour, against the day before.
        sql: |
          with hours as (
            select *, hour_ms >= unixepoch('now', '-2 hours') * 1000 as is_recent
            from hourly_totals
            where hour_ms >= unixepoch('now', '-26 hours') * 1000
              and state = 'Completed' and avg_duration_ms is not null
          )
          select queue, name,
            sum(iif(is_recent, jobs * avg_duration_ms, 0)) / sum(is_recent * jobs) as recent_ms,
            sum(iif(is_recent, 0, jobs * avg_duration_ms)) / sum((not is_recent) * jobs) as before_ms
          from hours
          group by queue, name
          order by 1.0 * recent_ms / before_ms desc
          limit 50

      most_retried:
        title: Jobs that needed the most attempts
        description: Among the newest 10,000 that completed after an error.
        sql: |
          select seq, id, queue, name, attempts, stalls, last_error, finished_at
          from jobs
          where seq in (select value from json_each(
            newest_matches(json_object('state', 'Completed', 'errored', 'true'), 10000)
          ))
          order by attempts desc, seq desc
          limit 50

      workers:
        title: Workers compared over the last hour
        description: >-
          Workers appear under their name option. A failed attempt or a stall counts for the worker
          that ran it, and a job for the one that finished it.
        sql: |
          with runs as (
            select queue, worker, state as outcome, duration_ms, 1 as is_finish from jobs
            where seq >= seq_at(unixepoch('now', '-1 hour') * 1000)
            union all
            select queue, worker, outcome, null, 0 from failed_attempts
            where seq >= seq_at(unixepoch('now', '-1 hour') * 1000)
          )
          select queue, worker, sum(is_finish) as jobs, sum(outcome = 'Failed') as failed,
            sum(outcome in ('retried', 'failed')) as failed_attempts,
            sum(outcome = 'stalled') as stalls, cast(avg(duration_ms) as integer) as avg_duration_ms
          from runs
          group by queue, worker
          order by queue, worker

      largest_payloads:
        title: Largest payloads of the last 15 minutes
        sql: |
          select seq, id, queue, name, payload, length(cast(data as blob)) as stored_bytes
          from job_records
          where seq >= seq_at(unixepoch('now', '-15 minutes') * 1000)
          order by stored_bytes desc
          limit 50

      payloads_with_words:
        title: Payloads that hold some words
        description: The search index, combined with SQL of your own.
        sql: |
          select seq, finished, id, queue, name, state, data
          from job_records
          where seq in (
            select rowid from jobs_fts where jobs_fts match search_words(:words)
            order by rowid desc limit 50
          )
          order by seq desc
