# Leave this file out if Grafana already has the Prometheus that scrapes Hoofprint.
apiVersion: 1
datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: ${PROMETHEUS_URL}
    jsonData:
      timeInterval: 5s # The scrape interval, from which Grafana derives the window of each rate.
