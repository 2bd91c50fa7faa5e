# The demo shop with Prometheus and Grafana: `docker compose up --build`.
# Grafana is at http://localhost:3000. The console is at http://localhost:8080, password "demo".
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
