{{- $sidecar := .Values.grafana.dashboards }}
{{- if $sidecar.enabled }}
{{- range list "queues" "workload" "history" "self" }}
---
apiVersion: v1
kind: ConfigMap
{{ include "hoofprint.metadata" (dict "root" $ "name" (printf "%s-dashboard-%s" (include "hoofprint.name" $) .) "namespace" $.Values.grafana.namespace "labels" $sidecar.labels "annotations" $sidecar.annotations) }}
data:
  hoofprint-{{ . }}.json: |
    {{- include "hoofprint.file" (list $ (printf "files/dashboards/%s.json" .)) | replace "http://localhost:8080" (include "hoofprint.consoleUrl" $) | trim | nindent 4 }}
{{- end }}
{{- end }}
