image:
  # Required. No image is published: build the Dockerfile and push it to a registry of yours.
  repository: ""
  # Empty is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Such as [{name: registry-login}].
  pullSecrets: []

# Any setting that is not a secret, by the name of its variable. Every container gets them all.
#   REDIS_ADDR: redis.shop.svc:6379
#   QUEUE_EXCLUDE: [scratch, "test-*"]
#   STORE_RETENTION: ["all:billing=90d", "completed:chatty-*=1h"]
settings: {}

# Each is text, which the chart puts in a Secret, or a key of a Secret that you keep:
#   REDIS_PASSWORD: {existingSecret: redis, key: redis-password}
secrets:
  REDIS_URL:
  REDIS_PASSWORD:
  REDIS_SENTINEL_PASSWORD:
  POSTGRES_URL:
  # Apprise URLs that hear of incidents, separated by commas.
  NOTIFY_URLS:
  # Those that hear of some, such as all:billing-*=slack://...,critical:*=pagerduty://...
  NOTIFY_ROUTES:
  # An outside service that pages when the collector stops fetching this each minute.
  NOTIFY_HEARTBEAT_URL:
  # Adds the shipper to the pod, which needs settings.INSTANCE_NAME and a user who may write.
  # With fleetConsole.enabled there is no shipper, and the user needs only the console's grants.
  CLICKHOUSE_URL:
  # These two are generated once if empty, unless settings.ALLOW_ANONYMOUS is true.
  # With settings.AUTH_USER_HEADER, only the token is.
  # Argo CD and `helm template` cannot look up what was generated, so the chart asks for them there.
  CONSOLE_PASSWORD:
  API_TOKEN:
  # Lets CI announce deploys and mute queues. It is never generated.
  API_WRITE_TOKEN:
  # Signs the logins of a fleet console that has a password, so that they work on every replica.
  # It is generated in the same way, and has at least 32 random characters.
  CONSOLE_SESSION_SECRET:

# Makes this release the console of a fleet, which reads secrets.CLICKHOUSE_URL.
# It then has no collector, no claim and no Redis.
fleetConsole:
  enabled: false
  # An upgrade keeps the number that an autoscaler has set. Under Argo CD, leave this empty for one.
  replicas: 2

redisTLS:
  # A Secret with PEM files. Naming one turns TLS on.
  existingSecret: ""
  # The keys in it. Leave empty what it does not hold.
  ca: ca.crt
  cert: ""
  key: ""

# For a password that rotates, in place of secrets.REDIS_PASSWORD. The Secret is mounted as a
# file, which Kubernetes keeps current and Hoofprint reads for every connection.
redisPasswordFile:
  existingSecret: ""
  key: password

# Unused in a fleet console, and when settings.STORE_ENABLED is false.
persistence:
  # settings.STORE_MAX_BYTES defaults to 70% of this.
  size: 10Gi
  # Empty is the cluster's default. SQLite needs a block device, not NFS.
  storageClass: ""
  # A claim of your own. Its size is looked up; where Helm cannot do that, `size` stands in.
  existingClaim: ""

resources:
  collector:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 384Mi}
  console:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
  shipper:
    requests: {cpu: 50m, memory: 96Mi}
    limits: {memory: 384Mi}

service:
  annotations: {}

# Publishes the console's pages and /v1, but not /metrics.
ingress:
  enabled: false
  className: ""
  host: ""
  # A Secret with the host's certificate.
  tlsSecret: ""
  annotations: {}

networkPolicy:
  enabled: false
  # Peers that may reach the console, such as Grafana and the ingress controller.
  console: [{podSelector: {}}]
  # Peers that may scrape both ports.
  metrics: [{podSelector: {}}]
  # Egress rules, which must cover the queues, DNS, the NOTIFY_ URLs and ClickHouse. Empty leaves it open.
  egress: []

serviceMonitor:
  enabled: false
  # kube-prometheus-stack selects on {release: <its release name>}.
  labels: {}
  interval: 15s

prometheusRule:
  enabled: false
  labels: {}
  # Names of alerts to leave out.
  disabled: []
  # Fields to change, by alert, such as {BullMQOldWaitingJobs: {for: 1h}}.
  overrides: {}

grafana:
  # Where browsers reach Grafana, for the links in alerts.
  url: http://localhost:3000
  # Where browsers reach the console, for the links in dashboards, alerts and notices.
  # Empty follows settings.CONSOLE_PUBLIC_URL, or else the Ingress.
  consoleUrl: ""
  # Where Grafana's sidecar looks. Empty is the release's namespace.
  namespace: ""
  # Enable in one release only: the dashboards serve them all.
  dashboards:
    enabled: false
    labels: {grafana_dashboard: "1"}
    annotations: {}
  # This release's history. Grafana needs the Infinity plugin.
  datasource:
    enabled: false
    labels: {grafana_datasource: "1"}

fullnameOverride: ""
podAnnotations: {}
podLabels: {}
# On OpenShift, set the three ids to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
