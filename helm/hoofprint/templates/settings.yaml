{{- include "hoofprint.check" . -}}
apiVersion: v1
kind: ConfigMap
{{ include "hoofprint.metadata" (dict "root" .) }}
data: {{- include "hoofprint.settings" . | fromJson | toYaml | nindent 2 }}
