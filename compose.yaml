# The demo shop with Prometheus and Grafana: `docker compose up --build`.
# Grafana is at http://localhost:3000. The console is at http://localhost:8080, password "demo".
# `docker compose --profile clickhouse up --build` adds a fleet console at http://localhost:8090.
name: hoofprint-demo

services:
  hoofprint:
    build:
      context: .
      target: demo
    environment:
      CONSOLE_PASSWORD: demo
      API_TOKEN: &token demo-token
    ports: ["127.0.0.1:8080:8080"]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes: ["./grafana/prometheus:/etc/prometheus:ro"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.3.0
    environment:
      GF_PLUGINS_PREINSTALL_SYNC: yesoreyeram-infinity-datasource@3.11.1
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/hoofprint/dashboards/queues.json
      PROMETHEUS_URL: http://prometheus:9090
      HOOFPRINT_URL: http://hoofprint:8080
      HOOFPRINT_API_TOKEN: *token
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/var/lib/hoofprint/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]

  # The profile `clickhouse`: a second shop, recorded as in production and shipped to ClickHouse.
  clickhouse:
    profiles: &profile [clickhouse]
    image: clickhouse/clickhouse-server:26.8
    ulimits: {nofile: 262144}
    volumes:
      - ./compose/clickhouse-users.xml:/etc/clickhouse-server/users.d/hoofprint.xml:ro
      - clickhouse:/var/lib/clickhouse

  redis:
    profiles: *profile
    image: redis:8

  shop:
    profiles: *profile
    build: {context: ., target: demo}
    entrypoint: [python, -m, collector.cli.shop, "redis://redis:6379"]
    init: true
    restart: on-failure
    depends_on: [redis]

  collector:
    profiles: *profile
    build: .
    command: [collect]
    environment:
      REDIS_ADDR: redis:6379
      STORE_MAX_BYTES: 1GiB
    volumes: ["history:/data"]
    stop_grace_period: 40s

  shipper:
    profiles: *profile
    build: .
    command: [ship]
    environment:
      INSTANCE_NAME: shop
      CLICKHOUSE_URL: http://shipper:demo-shipper@clickhouse:8123/hoofprint
    volumes: ["history:/data"]
    depends_on: [collector]

  fleet-console:
    profiles: *profile
    build: .
    command: [serve, --fleet]
    environment:
      CLICKHOUSE_URL: http://reader:demo-reader@clickhouse:8123/hoofprint
      CONSOLE_PASSWORD: demo
      API_TOKEN: *token
    ports: ["127.0.0.1:8090:8080"]

volumes:
  clickhouse:
  history:
