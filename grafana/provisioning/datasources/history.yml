# Hoofprint's JSON API, through the Infinity plugin. Grafana fills in its environment variables.
apiVersion: 1
datasources:
  - name: Hoofprint
    uid: hoofprint
    type: yesoreyeram-infinity-datasource
    access: proxy
    url: ${HOOFPRINT_URL}
    jsonData:
      auth_method: bearerToken
      allowedHosts: ["${HOOFPRINT_URL}"]
      customHealthCheckEnabled: true
      customHealthCheckUrl: /v1/queues
    secureJsonData:
      bearerToken: ${HOOFPRINT_API_TOKEN}
