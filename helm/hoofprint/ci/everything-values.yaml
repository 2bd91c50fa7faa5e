image:
  repository: registry.example.com/hoofprint
  tag: 0.1.0-patched
  pullSecrets: [{name: registry-login}]
settings:
  REDIS_ADDR: redis:6379
  QUEUE_EXCLUDE: [scratch, "test-*"]
  STORE_MAX_ROWS: 20000000
  BASE_URL: /jobs
secrets:
  REDIS_PASSWORD: {existingSecret: redis, key: redis-password}
redisTLS: {existingSecret: redis-tls, cert: tls.crt, key: tls.key}
persistence: {size: 50Gi, storageClass: ssd}
service:
  annotations: {example.com/team: shop}
ingress: {enabled: true, className: traefik, host: ops.example.com, tlsSecret: ops-tls}
networkPolicy:
  enabled: true
  metrics: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  egress: [{ports: [{port: 6379}, {port: 53, protocol: UDP}, {port: 53}]}]
serviceMonitor: {enabled: true, labels: {release: monitoring}}
prometheusRule:
  enabled: true
  labels: {release: monitoring}
  disabled: [HoofprintCollectorBehind]
  overrides:
    BullMQOldWaitingJobs: {for: 1h, labels: {team: shop}}
grafana:
  url: https://grafana.example.com/
  dashboards: {enabled: true, annotations: {grafana_folder: Hoofprint}}
  datasource: {enabled: true}
podAnnotations: {example.com/team: shop}
podLabels: {team: shop}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: monitoring, operator: Exists}]
