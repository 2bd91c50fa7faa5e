apiVersion: 1
providers:
  - name: Hoofprint
    folder: Hoofprint
    type: file
    options:
      path: /var/lib/hoofprint/dashboards
