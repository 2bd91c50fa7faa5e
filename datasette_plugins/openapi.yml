openapi: 3.1.0
info:
  title: Hoofprint
  version: "1"
  description: >-
    Searchable history for BullMQ. Times are epoch milliseconds. An empty parameter is no filter.
security: [{token: []}, {}]

paths:
  /v1/search:
    get:
      operationId: search
      summary: The newest finishes that match. At least one filter is needed.
      parameters:
        - &queue {$ref: "#/components/parameters/queue"}
        - &instance {$ref: "#/components/parameters/instance"}
        - &name {$ref: "#/components/parameters/name"}
        - &state {$ref: "#/components/parameters/state"}
        - &since {$ref: "#/components/parameters/since_ms"}
        - &until {$ref: "#/components/parameters/until_ms"}
        - &group {$ref: "#/components/parameters/error_group"}
        - &q
          name: q
          in: query
          description: Words that must all match, each as a prefix. Quoted words are a phrase.
          schema: {type: string, maxLength: 2000}
        - &trace {name: trace_id, in: query, schema: &text {type: string}}
        - &id {name: id, in: query, description: An exact job id., schema: *text}
        - &worker {name: worker, in: query, description: An exact worker name., schema: *text}
        - &scheduler {name: scheduler_id, in: query, description: An exact job scheduler id., schema: *text}
        - &query
          name: query
          in: query
          description: >-
            Exact values, fields, comparisons, OR and negation, as in
            `data.customer.id:42 -is:recovered`. One that cannot be read gets a 400 with the place.
          schema: {type: string, maxLength: 2000}
        - &errored
          name: errored
          in: query
          description: Whether the job failed or one of its runs threw.
          schema: {type: boolean}
        - &stalled {name: stalled, in: query, description: Whether a worker lost the job., schema: {type: boolean}}
        - &duration {name: min_duration_ms, in: query, schema: &count {type: integer, minimum: 0}}
        - name: sort
          in: query
          description: "`slowest` gives one page of up to 200 finishes, by run time."
          schema: {enum: [newest, slowest], default: newest}
        - &page {name: limit, in: query, description: "100, at most 1,000.", schema: *count}
        - {name: before, in: query, description: The previous page's last record., schema: *text}
      responses:
        "200":
          description: Finishes, newest first.
          headers: &paged
            Link: {$ref: "#/components/headers/Link"}
            Hoofprint-Note:
              description: What was sampled or compared, where a search ran out of time, or what an empty reply could not see.
              schema: *text
          content:
            application/json:
              schema: &search_rows
                type: array
                items: {$ref: "#/components/schemas/SearchRow", unevaluatedProperties: false}
        default: &error {$ref: "#/components/responses/Error"}

  /v1/unfinished:
    get:
      operationId: history_unfinished
      summary: Jobs with no finish. A time range keeps those that existed in it.
      parameters:
        - *queue
        - *instance
        - *name
        - *since
        - *until
        - *group
        - *q
        - *trace
        - *id
        - *worker
        - *scheduler
        - *query
        - *stalled
        - {name: errored, in: query, description: Whether an attempt has failed., schema: {type: boolean}}
        - name: status
          in: query
          schema:
            type: array
            items: &statuses
              type: string
              enum: [waiting, delayed, retrying, active, waiting-children, removed, deduplicated,
                vanished]
        - *page
        - &before {name: before, in: query, description: The previous page's last key., schema: *text}
      responses:
        "200":
          description: The last to be stored first.
          headers: *paged
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/UnfinishedJob"}}
        default: *error

  /v1/attempts:
    get:
      operationId: history_attempts
      summary: Runs that threw or stalled, the final one included. Words are also looked for in their jobs.
      parameters: [*queue, *instance, *name, *since, *until, *group, *q, *query, *trace, *id, *worker,
        *scheduler, *page, *before]
      responses:
        "200":
          description: Newest first.
          headers: *paged
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Attempt"}}
        default: *error

  /v1/jobs/{id}:
    get:
      operationId: job
      summary: The latest finish of a job id, with its payload.
      parameters:
        - {name: id, in: path, required: true, schema: *text}
        - *queue
        - *instance
        - {name: record, in: query, description: Picks one finish., schema: *text}
      responses:
        "200":
          description: The finish.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Job", unevaluatedProperties: false}
        default: *error

  /v1/stats/job-names:
    get:
      operationId: job_names
      summary: Exact counts of the stored rows.
      parameters:
        - *queue
        - *instance
        - *name
        - *state
        - *since
        - *until
        - {name: limit, in: query, description: "100, at most 100,000.", schema: *count}
        - &offset {$ref: "#/components/parameters/offset"}
      responses:
        "200":
          description: By count, then name.
          headers: *paged
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/JobName"}}
        default: *error

  /v1/facets:
    get:
      operationId: history_facets
      summary: The values of a field among the finishes or the unfinished jobs that match.
      parameters: [*queue, *instance, *name, *state, *since, *until, *group, *q, *trace, *id, *worker,
        *errored, *stalled, *duration, *offset, *scheduler, *query,
        {name: of, in: query, schema: {type: string, enum: [finishes, unfinished]},
          description: What to count. The default is finishes.},
        {name: status, in: query, schema: *text,
          description: "With of=unfinished, only these statuses, as in /v1/unfinished."},
        {name: field, in: query, schema: *text,
          description: A column or a path such as data.customer.id. The default is name.},
        {name: limit, in: query, description: "100, at most 10,000.", schema: *count}]
      responses:
        "200":
          description: The most common first.
          headers: *paged
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/FacetValue"}}
        default: *error

  /v1/suspects:
    get:
      operationId: history_suspects
      summary: What sets the failed or slow matches apart from others of their queue, name and time.
      parameters: [*queue, *instance, *name, *state, *since, *until, *group, *q, *trace, *id, *worker,
        *errored, *stalled, *duration, *offset, *scheduler, *query,
        {name: selection, in: query, schema: {enum: [failed, slow], default: failed}},
        {name: limit, in: query, description: At most 5., schema: *count}]
      responses:
        "200":
          description: The strongest first. Empty if nothing stands out.
          headers: *paged
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Suspect"}}
        default: *error

  /v1/stats/timeseries:
    get:
      operationId: timeseries
      summary: Counts, times and depths per step, also where the rows have expired.
      parameters:
        - *queue
        - *instance
        - *name
        - *state
        - *since
        - *until
        - *group
        - name: step_ms
          in: query
          description: Rounded up to whole minutes or hours, and to at most 1,500 steps.
          schema: *count
      responses:
        "200":
          description: Ascending and zero-filled.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Step"}}
        default: *error

  /v1/stats/durations:
    get:
      operationId: durations
      summary: Run and wait times per queue and name. Percentiles are within 5%.
      parameters:
        - *queue
        - *instance
        - *name
        - *state
        - *since
        - *until
        - &limit {name: limit, in: query, description: "100, at most 10,000.", schema: *count}
        - *offset
      responses:
        "200":
          description: By count.
          headers: *paged
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Durations"}}
        default: *error

  /v1/errors:
    get:
      operationId: errors
      summary: Groups of similar errors, also of attempts that were retried.
      parameters:
        - *queue
        - *instance
        - *name
        - *state
        - *since
        - *until
        - *group
        - name: new_since_ms
          in: query
          description: Keeps the groups first seen since then in the chosen queues. Read like since_ms.
          schema: *count
        - name: new_in_any_queue
          in: query
          description: With new_since_ms, also keeps the groups that are new in only some queues.
          schema: {type: boolean}
        - name: status
          in: query
          schema:
            type: array
            items: &error_statuses {type: string, enum: [open, resolved, regressed, muted]}
        - *limit
        - *offset
      responses:
        "200":
          description: By count.
          headers: *paged
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/ErrorGroup"}}
        default: *error

  /v1/flows/{trace_id}:
    get:
      operationId: flow
      summary: Every finish of a trace. 409 with `choices` if unrelated flows share its id.
      parameters:
        - {name: trace_id, in: path, required: true, schema: *text}
        - {name: queue, in: query, description: The root's queue., schema: *text}
        - {name: root_id, in: query, description: The root's job id., schema: *text}
        - *instance
        - {name: limit, in: query, description: "1,000, at most 20,000.", schema: *count}
        - *offset
      responses:
        "200":
          description: Parents first.
          headers: *paged
          content:
            application/json:
              schema:
                type: array
                items: {$ref: "#/components/schemas/FlowRow", unevaluatedProperties: false}
        default: *error

  /v1/queues:
    get:
      operationId: queues
      summary: What is recorded of each queue.
      parameters:
        - *queue
        - *instance
        - {name: limit, in: query, description: "At most 10,000, the default.", schema: *count}
        - *offset
      responses:
        "200":
          description: By name.
          headers: *paged
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Queue"}}
        default: *error

  /v1/gaps:
    get:
      operationId: history_gaps
      summary: Spans in which finishes may be missing, and which overlap the time range.
      parameters:
        - *queue
        - *instance
        - *since
        - *until
        - &long_page {name: limit, in: query, description: "1,000, at most 10,000.", schema: *count}
        - *offset
      responses:
        "200":
          description: Newest first.
          headers: *paged
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Gap"}}
        default: *error

  /v1/incidents:
    get:
      operationId: history_incidents
      summary: What is or was wrong. A time range keeps the incidents that overlap it.
      parameters:
        - *queue
        - *instance
        - *since
        - *until
        - {name: open, in: query, description: Whether it is still open., schema: {type: boolean}}
        - name: kind
          in: query
          schema:
            type: array
            items: &kinds
              type: string
              enum: [retry_storm, failure_spike, new_error, scheduler_overdue, job_stuck,
                flow_blocked, queue_stuck, backlog, slowdown, traffic_stopped, crash_loop,
                scheduler_failing, error_regressed, source_down, history_full]
        - *long_page
        - *offset
      responses:
        "200":
          description: Open ones first, then newest first.
          headers: *paged
          content:
            application/json:
              schema:
                type: array
                items: {$ref: "#/components/schemas/Incident", unevaluatedProperties: false}
        default: *error

  /v1/schedulers:
    get:
      operationId: history_schedulers
      summary: Job schedulers and legacy repeatable jobs, as Redis last listed them.
      parameters:
        - *queue
        - *instance
        - *name
        - name: status
          in: query
          schema:
            type: array
            items: &scheduler_statuses {type: string, enum: [ok, overdue, ended, removed]}
        - *long_page
        - *offset
      responses:
        "200":
          description: Overdue, ok, ended and removed ones, each by queue and id.
          headers: *paged
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Scheduler"}}
        default: *error

  /v1/incidents/{incident_id}:
    get:
      operationId: incident
      summary: One incident, with its timeline.
      parameters:
        - &incident_id {name: incident_id, in: path, required: true, schema: *text}
        - *instance
      responses:
        "200":
          description: The incident.
          content: {application/json: {schema: {$ref: "#/components/schemas/IncidentDetail"}}}
        default: *error

  /v1/incidents/{incident_id}/acknowledge:
    post:
      operationId: acknowledge
      summary: Say that someone is on it.
      parameters: [*incident_id]
      responses:
        "200":
          description: It is stored.
          content: {application/json: {schema: {$ref: "#/components/schemas/IncidentDetail"}}}
        default: *error

  /v1/incidents/{incident_id}/close:
    post:
      operationId: close
      summary: Close an incident by hand.
      parameters: [*incident_id]
      responses:
        "200":
          description: It is stored.
          content: {application/json: {schema: {$ref: "#/components/schemas/IncidentDetail"}}}
        default: *error

  /v1/incidents/{incident_id}/notes:
    post:
      operationId: note
      summary: Add a note to the timeline.
      parameters: [*incident_id]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [text]
              additionalProperties: false
              properties:
                text: &free_text {type: string, maxLength: 4000}
      responses:
        "201":
          description: It is stored.
          content: {application/json: {schema: {$ref: "#/components/schemas/IncidentDetail"}}}
        default: *error

  /v1/errors/{error_group}/resolve:
    post:
      operationId: resolve
      summary: Resolve an error, so that its return is an incident.
      parameters: [&in_group {name: error_group, in: path, required: true, schema: *text}, *instance]
      responses:
        "200":
          description: It is stored.
          content: {application/json: {schema: {$ref: "#/components/schemas/ErrorStatus"}}}
        default: *error
    delete:
      operationId: reopen
      summary: Make an error open again.
      parameters: [*in_group, *instance]
      responses:
        "200":
          description: It is stored.
          content: {application/json: {schema: {$ref: "#/components/schemas/ErrorStatus"}}}
        default: *error

  /v1/mutes:
    get:
      operationId: mutes
      summary: The mutes in force, with the items of INCIDENTS_SILENCE.
      parameters: [*queue, *instance, *long_page, *offset]
      responses:
        "200":
          description: Newest first.
          headers: *paged
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Mute"}}
        default: *error
    post:
      operationId: mute
      summary: Mute the incidents that match all that is given of queue, kind and error_group.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                queue: &glob {type: string, description: A name or a glob.}
                kind: *text
                error_group: *text
                for: {type: string, description: "Such as 2h. Only the mute of an error may lack it."}
                reason: *free_text
                instance: &one_instance {type: string, description: One collector of a fleet.}
      responses:
        "201":
          description: It is stored.
          content: {application/json: {schema: {$ref: "#/components/schemas/Mute"}}}
        default: *error

  /v1/mutes/{mute_id}:
    delete:
      operationId: unmute
      summary: End a mute.
      parameters: [{name: mute_id, in: path, required: true, schema: *text}]
      responses:
        "200":
          description: It is stored.
          content: {application/json: {schema: {$ref: "#/components/schemas/Mute"}}}
        default: *error

  /v1/deploys:
    get:
      operationId: deploys
      summary: The deploys that were announced.
      parameters: [*queue, *instance, *since, *until, *long_page, *offset]
      responses:
        "200":
          description: Newest first.
          headers: *paged
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Deploy"}}
        default: *error
    post:
      operationId: deploy
      summary: Announce a deploy.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name]
              additionalProperties: false
              properties:
                name: {type: string, maxLength: 200}
                queue: *glob
                url: *text
                at: {type: [integer, string], description: Epoch milliseconds or ISO 8601. The default is now.}
                instance: *one_instance
      responses:
        "201":
          description: It is stored.
          content: {application/json: {schema: {$ref: "#/components/schemas/Deploy"}}}
        default: *error

  /v1/instances:
    get:
      operationId: instances
      summary: The collectors of a fleet. A single history gives an empty list.
      parameters: [*instance]
      responses:
        "200":
          description: By name.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Instance"}}
        default: *error

components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: "API_TOKEN reads, and API_WRITE_TOKEN also writes."}

  headers:
    Link: {description: 'A further page, as `</v1/…>; rel="next"`.', schema: *text}

  parameters:
    queue:
      name: queue
      in: query
      description: &names Exact names; also a JSON array or `{a,b}`. `.*` and `All` are no filter.
      schema: &texts {type: array, items: *text}
    name: {name: name, in: query, description: *names, schema: *texts}
    instance:
      name: instance
      in: query
      description: Collectors of a fleet, named like queues. A single history ignores it.
      schema: *texts
    state: {name: state, in: query, schema: &states {type: string, enum: [Completed, Failed]}}
    since_ms:
      name: since_ms
      in: query
      description: A time. From 1,000 to 10^11 it means within the last so many milliseconds.
      schema: *count
    until_ms: {name: until_ms, in: query, description: "A time, exclusive.", schema: *count}
    error_group: {name: error_group, in: query, description: From /v1/errors., schema: *text}
    offset: {name: offset, in: query, description: Rows to skip., schema: *count}

  responses:
    Error:
      description: 400, 401, 403, 404, 405, 409, 429 or 503.
      headers:
        Retry-After: {description: "Seconds, on 429 and 503.", schema: *count}
      content:
        application/json:
          schema:
            type: object
            required: [error]
            additionalProperties: false
            properties:
              error: *text
              choices:
                type: array
                items:
                  type: object
                  required: [queue, root_id, count, finished_at]
                  properties:
                    queue: *text
                    root_id: *text
                    instance: &of_instance {type: string, description: Only in a fleet.}
                    count: *count
                    finished_at: &time {type: integer, format: int64}

  schemas:
    SearchRow:
      type: object
      description: Unknown text is empty, and an unknown number is 0 unless it may be null.
      required: [id, name, state, attempts, execution_depth, trace_id, created_at, finished_at,
        last_error, queue, record, duration_ms, wait_ms, payload, unknown_runs]
      properties:
        instance: *of_instance
        id: *text
        name: *text
        state: *states
        attempts: *count
        execution_depth: *count
        trace_id: *text
        created_at: *time
        finished_at: *time
        last_error: *text
        queue: *text
        record: {type: string, description: An opaque name for this finish.}
        duration_ms: &maybe {type: [integer, "null"], format: int64}
        wait_ms: *maybe
        payload: &payloads {type: string, enum: [full, cut, skipped, missed]}
        unknown_runs:
          type: integer
          description: Runs that may or may not have thrown. `attempts` may be short by so many.
    JobKey:
      type: [object, "null"]
      required: [queue, id]
      additionalProperties: false
      properties: {queue: *text, id: *text}
    Job:
      allOf: [{$ref: "#/components/schemas/SearchRow"}]
      required: [data, opts, result, stacktrace, runs, parent, root, worker, scheduler_id, stalls,
        source, error_group, other_finishes, logs, progress, resolved_at, errored, otel_trace_id,
        redacted, replayed_as]
      properties:
        data: &json {type: string, description: JSON as text; empty if unknown.}
        opts: *json
        result: *json
        stacktrace: *texts
        runs:
          type: array
          items:
            type: object
            required: [ready_at, started_at, ended_at, outcome, worker, error]
            additionalProperties: false
            properties:
              ready_at: *maybe
              started_at: *maybe
              ended_at: *maybe
              outcome: *text
              worker: *text
              error: *text
        parent: &key {$ref: "#/components/schemas/JobKey"}
        root: *key
        replayed_as: *key
        redacted: {type: boolean}
        worker: *text
        scheduler_id: *text
        stalls: *count
        source: {type: string, enum: [stream, repair, backfill, import]}
        error_group: *text
        other_finishes: *search_rows
        logs: *texts
        progress: *json
        resolved_at: *maybe
        errored: {type: integer, enum: [0, 1]}
        otel_trace_id: *text
    UnfinishedJob:
      type: object
      required: [id, queue, name, status, status_since, created_at, due_at, attempts, max_attempts,
        last_error, worker, trace_id, payload, data, deduplication_id, kept_id, count, key]
      additionalProperties: false
      properties:
        instance: *of_instance
        id: *text
        queue: *text
        name: *text
        status: *statuses
        status_since: *time
        created_at: *time
        due_at: *maybe
        attempts: {type: integer, minimum: 0, description: Those that have failed.}
        max_attempts: *maybe
        last_error: *text
        worker: *text
        trace_id: *text
        payload: *payloads
        data: *json
        deduplication_id: *text
        kept_id: *text
        count: *count
        key: &row_key {type: string, description: "An opaque name for this row, for paging."}
    Attempt:
      type: object
      required: [id, queue, name, attempt, outcome, started_at, ended_at, worker, error,
        error_group, created_at, key]
      additionalProperties: false
      properties:
        instance: *of_instance
        id: *text
        queue: *text
        name: *text
        attempt: *count
        outcome: {type: string, enum: [retried, failed, stalled]}
        started_at: *maybe
        ended_at: *time
        worker: *text
        error: *text
        error_group: *text
        created_at: *time
        key: *row_key
    FlowRow:
      allOf: [{$ref: "#/components/schemas/SearchRow"}]
      required: [parent, started_at]
      properties: {parent: *key, started_at: *maybe}
    FacetValue:
      type: object
      required: [value, count, sampled, counted, matches]
      additionalProperties: false
      properties:
        value: {type: [string, integer]}
        count: *count
        sampled: {enum: [0, 1]}
        counted: *count
        matches: {type: [integer, "null"]}
    Suspect:
      type: object
      required: [field, value, selected, selected_total, others, others_total, relation, term,
        summary, p_value, payloads_missed]
      additionalProperties: false
      properties:
        field: *text
        value: {type: [string, "null"]}
        selected: *count
        selected_total: *count
        others: *count
        others_total: *count
        relation: {enum: [equals, starts_with, present, missing, at_least]}
        term: *text
        summary: *text
        p_value: {type: number}
        payloads_missed: *count
    JobName:
      type: object
      required: [name, queue, state, count]
      additionalProperties: false
      properties: {name: *text, queue: *text, state: *states, count: *count}
    Step:
      type: object
      required: [time_ms, step_ms, completed, failed, recovered,
        duration_avg_ms, duration_max_ms, wait_avg_ms, wait_max_ms,
        duration_p95_ms, wait_p95_ms, added, waiting, oldest_wait_ms]
      additionalProperties: false
      properties:
        time_ms: *time
        step_ms: *count
        completed: *count
        failed: *count
        recovered: *count
        duration_avg_ms: *maybe
        duration_max_ms: *maybe
        wait_avg_ms: *maybe
        wait_max_ms: *maybe
        duration_p95_ms: *maybe
        wait_p95_ms: *maybe
        added: *maybe
        waiting: *maybe
        oldest_wait_ms: *maybe
    Durations:
      type: object
      required: [queue, name, count, failed,
        duration_p50_ms, duration_p95_ms, duration_p99_ms, duration_max_ms,
        wait_p50_ms, wait_p95_ms, wait_p99_ms, wait_max_ms]
      additionalProperties: false
      properties:
        queue: *text
        name: *text
        count: *count
        failed: *count
        duration_p50_ms: *maybe
        duration_p95_ms: *maybe
        duration_p99_ms: *maybe
        duration_max_ms: *maybe
        wait_p50_ms: *maybe
        wait_p95_ms: *maybe
        wait_p99_ms: *maybe
        wait_max_ms: *maybe
    ErrorGroup:
      type: object
      required: [error_group, pattern, sample, count, recovered, first_seen, last_seen, queues,
        trend, failed_attempts, attempts_trend, queue_first_seen, queue_last_seen, new_in, status]
      additionalProperties: false
      properties:
        error_group: *text
        pattern: *text
        sample: *text
        count: *count
        recovered: *count
        first_seen: *time
        last_seen: *time
        queues: *texts
        trend: &trend {type: array, items: *count}
        failed_attempts: *count
        attempts_trend: *trend
        queue_first_seen: *time
        queue_last_seen: *time
        new_in: *texts
        status: *error_statuses
    ErrorStatus:
      type: object
      required: [error_group, status, by, at]
      additionalProperties: false
      properties: {error_group: *text, status: *error_statuses, by: *text, at: *time}
    Mute:
      type: object
      required: [mute_id, queue, kind, error_group, reason, by, at, until]
      additionalProperties: false
      properties:
        instance: *of_instance
        mute_id: *text
        queue: &text_or_null {type: [string, "null"]}
        kind: *text_or_null
        error_group: *text_or_null
        reason: *text
        by: *text
        at: *time
        until: *maybe
    Deploy:
      type: object
      required: [deploy_id, name, queue, url, at, by]
      additionalProperties: false
      properties:
        instance: *of_instance
        deploy_id: *text
        name: *text
        queue: *text_or_null
        url: *text_or_null
        at: *time
        by: *text
    Queue:
      type: object
      required: [queue, recorded_since, rows, newest_finished_at, payload_share, unfinished_problem]
      additionalProperties: false
      properties:
        queue: *text
        recorded_since: *maybe
        rows: *count
        newest_finished_at: *maybe
        payload_share: {type: [number, "null"], minimum: 0, maximum: 1}
        unfinished_problem: {enum: ["off", refused, left_out, reading, null]}
    Gap:
      type: object
      required: [queue, from_ms, to_ms, reason, status, events_lost, jobs_recovered, jobs_missing]
      additionalProperties: false
      properties:
        instance: *of_instance
        queue: *text
        from_ms: *time
        to_ms: *time
        reason: {type: string, enum: [trimmed, reset, dropped, write_failed, file_lost, unshipped]}
        status: {type: string, enum: [open, repaired, partial]}
        events_lost: *maybe
        jobs_recovered: *count
        jobs_missing: *maybe
    Incident:
      type: object
      required: [kind, queue, subject, summary, opened_at, closed_at, url, started_at, seen_at,
        jobs, error_group, incident_id, severity, description, peak_at, ended_at, follows,
        selection, cause, deploy, acknowledged_by, muted]
      properties:
        instance: *of_instance
        kind: *kinds
        queue: *text
        subject: *text
        summary: *text
        opened_at: *time
        closed_at: *maybe
        url: {type: string, description: A path under the console's base URL.}
        started_at: *time
        seen_at: *time
        jobs: *count
        error_group: *text
        incident_id: *text
        severity: {enum: [critical, warning]}
        description: *text
        peak_at: *maybe
        ended_at: *maybe
        follows: {type: [string, "null"]}
        selection: {type: object, additionalProperties: *text}
        cause: {oneOf: [{$ref: "#/components/schemas/Suspect"}, {type: "null"}]}
        deploy: {type: [string, "null"]}
        acknowledged_by: {type: [string, "null"]}
        muted: {type: boolean}
    IncidentDetail:
      $ref: "#/components/schemas/Incident"
      required: [timeline]
      unevaluatedProperties: false
      properties:
        timeline:
          type: array
          items:
            type: object
            required: [at, event, text, by]
            additionalProperties: false
            properties:
              at: *time
              event: {enum: [deploy, started, opened, acknowledged, note, peak, ended, closed]}
              text: *text
              by: {type: [string, "null"]}
    Scheduler:
      type: object
      required: [queue, scheduler_id, name, pattern, every_ms, tz, status, next_run_at, last_run_at,
        last_state, problem, removed_at, recent_runs]
      additionalProperties: false
      properties:
        instance: *of_instance
        queue: *text
        scheduler_id: *text
        name: *text
        pattern: &maybe_text {type: [string, "null"]}
        every_ms: *maybe
        tz: *maybe_text
        status: *scheduler_statuses
        next_run_at: *maybe
        last_run_at: *maybe
        last_state: {enum: [Completed, Failed, null]}
        problem: {enum: [late, paused, job_missing, null]}
        removed_at: *maybe
        recent_runs:
          type: array
          items:
            type: object
            required: [id, state, finished_at, duration_ms]
            additionalProperties: false
            properties: {id: *text, state: *states, finished_at: *time, duration_ms: *maybe}
    Instance:
      type: object
      required: [instance, last_seen, lag_ms]
      additionalProperties: false
      properties: {instance: *text, last_seen: *time, lag_ms: *count}
