{{/* Mistakes that the schema cannot see, or cannot explain. */}}

{{- define "hoofprint.check" -}}
{{- $settings := include "hoofprint.settings" . | fromJson -}}
{{- if not .Values.image.repository -}}
  {{- fail "Set image.repository. No image is published: build the Dockerfile and push it to a registry of yours." -}}
{{- end -}}
{{- range $name := list "REDIS_URL" "REDIS_PASSWORD" "REDIS_SENTINEL_PASSWORD" "POSTGRES_URL" "CONSOLE_PASSWORD" "CONSOLE_SESSION_SECRET" "API_TOKEN" "API_WRITE_TOKEN" "NOTIFY_URLS" "NOTIFY_ROUTES" "NOTIFY_HEARTBEAT_URL" "CLICKHOUSE_URL" -}}
  {{- if hasKey $settings $name }}{{ fail (printf "Move settings.%s to secrets.%s, so that it is kept in a Secret." $name $name) }}{{ end -}}
{{- end -}}
{{- include "hoofprint.checkFleet" . -}}
{{- if not (or (include "hoofprint.isFleetConsole" .) $settings.REDIS_ADDR $settings.REDIS_SENTINEL_ADDRS (.Values.secrets).REDIS_URL (.Values.secrets).POSTGRES_URL) -}}
  {{- fail "Say where Redis is: set settings.REDIS_ADDR, settings.REDIS_SENTINEL_ADDRS or secrets.REDIS_URL. For PostgreSQL, set secrets.POSTGRES_URL." -}}
{{- end -}}
{{- if contains "://" ($settings.REDIS_ADDR | default "") -}}
  {{- fail "settings.REDIS_ADDR takes host:port. A URL goes in secrets.REDIS_URL." -}}
{{- end -}}
{{- if and $settings.REDIS_PASSWORD_FILE (.Values.secrets).REDIS_PASSWORD -}}
  {{- fail "Give the password in secrets.REDIS_PASSWORD or as a file, not both." -}}
{{- end -}}
{{- if and $settings.AUTH_USER_HEADER (not $settings.TRUSTED_PROXIES) -}}
  {{- fail "settings.AUTH_USER_HEADER needs settings.TRUSTED_PROXIES, the addresses of the sign-on proxy." -}}
{{- end -}}
{{- range $name, $value := .Values.secrets -}}
  {{- if and $value (hasPrefix "NOTIFY_" $name) (not (include "hoofprint.stores" $)) -}}
    {{- fail (printf "secrets.%s needs settings.STORE_ENABLED: incidents are found in the history." $name) -}}
  {{- end -}}
{{- end -}}
{{- if eq $settings.SERVER_PORT $settings.METRICS_PORT -}}
  {{- fail "settings.SERVER_PORT and settings.METRICS_PORT are the same. Give each its own port." -}}
{{- end -}}
{{- if and (include "hoofprint.stores" .) (not (hasPrefix "/data/" (clean $settings.STORE_DB_PATH))) -}}
  {{- fail "settings.STORE_DB_PATH must be under /data/, where the claim is mounted." -}}
{{- end -}}
{{- if and .Values.ingress.enabled (not .Values.ingress.host) -}}
  {{- fail "Set ingress.host, or turn ingress.enabled off." -}}
{{- end -}}
{{- end }}

{{- define "hoofprint.checkFleet" -}}
{{- $settings := include "hoofprint.settings" . | fromJson -}}
{{- $secrets := include "hoofprint.secrets" . | fromJson -}}
{{- if hasPrefix "chdb:" (toString $secrets.CLICKHOUSE_URL) -}}
  {{- fail "secrets.CLICKHOUSE_URL takes the http(s) URL of a server. The image has no embedded engine." -}}
{{- end -}}
{{- if include "hoofprint.isFleetConsole" . -}}
  {{- if not $secrets.CLICKHOUSE_URL -}}
    {{- fail "fleetConsole.enabled needs secrets.CLICKHOUSE_URL, such as https://user:password@clickhouse:8443." -}}
  {{- end -}}
  {{- /* Someone who turns this on in a collector's release would otherwise stop its recording. */ -}}
  {{- range $name := concat (keys $settings) (keys $secrets) | sortAlpha -}}
    {{- if regexMatch "^(REDIS|POSTGRES|NOTIFY)_" $name -}}
      {{- fail (printf "A fleet console has no collector and no Redis, but these values give %s. Install it as a release of its own." $name) -}}
    {{- end -}}
  {{- end -}}
  {{- if .Values.prometheusRule.enabled -}}
    {{- fail "The alerts watch collectors, and a fleet console has none. Turn prometheusRule.enabled on in each collector's release instead." -}}
  {{- end -}}
{{- else if $secrets.CLICKHOUSE_URL -}}
  {{- if not (include "hoofprint.stores" .) -}}
    {{- fail "secrets.CLICKHOUSE_URL needs settings.STORE_ENABLED: the history file is the shipper's buffer." -}}
  {{- end -}}
  {{- if not $settings.INSTANCE_NAME -}}
    {{- fail "secrets.CLICKHOUSE_URL needs settings.INSTANCE_NAME, such as production-eu, to name this collector's rows. For the fleet's console, set fleetConsole.enabled." -}}
  {{- end -}}
{{- end -}}
{{- end }}
