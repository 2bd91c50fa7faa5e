{{- /* Both Secrets are in one file, because they must hold the same generated token. */ -}}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "hoofprint.name" .)).data | default dict }}
{{- $secrets := include "hoofprint.secrets" . | fromJson }}
{{- $own := dict }}
{{- $generated := list }}
{{- range $name, $value := $secrets }}
  {{- if kindIs "string" $value }}
    {{- $value = $value | default (get $kept $name | b64dec) }}
    {{- if not $value }}{{ $generated = append $generated (print "secrets." $name) }}{{ end }}
    {{- $_ := set $own $name ($value | default (randAlphaNum 32)) }}
  {{- end }}
{{- end }}
{{- /* A cluster answers with a list, even an empty one, and Helm itself needs the right to ask. */}}
{{- if and $generated (not (lookup "v1" "Secret" .Release.Namespace "")) }}
  {{- fail (printf "Set %s, as text or as an existingSecret. Argo CD and `helm template` cannot look up a generated secret, so it would change each time." (join ", " $generated)) }}
{{- end }}
{{- if $own }}
apiVersion: v1
kind: Secret
{{ include "hoofprint.metadata" (dict "root" .) }}
data:
  {{- range $name, $value := $own }}
  {{ $name }}: {{ b64enc $value | quote }}
  {{- end }}
{{- end }}

{{- if and .Values.grafana.datasource.enabled (or (include "hoofprint.stores" .) (include "hoofprint.isFleetConsole" .)) }}
{{- $job := include "hoofprint.job" . }}
{{- $file := include "hoofprint.file" (list . "files/datasource.yml") | replace "${HOOFPRINT_URL}" (include "hoofprint.serviceUrl" .) | fromYaml }}
{{- $source := first $file.datasources }}
{{- $_ := set $source "name" (print "Hoofprint " $job) }}
{{- $_ := set $source "uid" (include "hoofprint.datasourceUid" .) }}
{{- if $own.API_TOKEN }}
  {{- /* Grafana reads a single $ as the start of a variable. */}}
  {{- $_ := set $source.secureJsonData "bearerToken" (replace "$" "$$" $own.API_TOKEN) }}
{{- else if not $secrets.API_TOKEN }}
  {{- if or $secrets.CONSOLE_PASSWORD (include "hoofprint.settings" . | fromJson).AUTH_USER_HEADER }}{{ fail "Grafana cannot log in as a person does. Set secrets.API_TOKEN, or remove settings.ALLOW_ANONYMOUS." }}{{ end }}
  {{- $_ := set $source.jsonData "auth_method" "none" }}
  {{- $_ := unset $source "secureJsonData" }}
{{- end }}
---
apiVersion: v1
kind: Secret
{{ include "hoofprint.metadata" (dict "root" . "name" (print $job ".datasource") "namespace" .Values.grafana.namespace "labels" .Values.grafana.datasource.labels) }}
data:
  {{ $job }}.yaml: {{ toYaml $file | b64enc }}
{{- end }}
