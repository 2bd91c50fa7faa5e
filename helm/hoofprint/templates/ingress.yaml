{{- if .Values.ingress.enabled }}
{{- $base := include "hoofprint.basePath" . }}
{{- /*
/metrics needs no login, and an Ingress has no portable way to deny a path: some controllers
drop a route to an empty Service and fall back on "/". So it lists what is public.
*/}}
{{- $paths := dict (print $base "/") "Exact" }}
{{- if $base }}{{ $_ := set $paths $base "Exact" }}{{ end }}
{{- range list "-" "attempts" "console" "error" "errors" "flow" "history" "incident" "incidents" "job" "names" "queue" "queues" "schedulers" "search" "static" "v1" }}
  {{- $_ := set $paths (print $base "/" .) "Prefix" }}
{{- end }}
{{- /* Some versions of ingress-nginx refuse a dot in a path of the other types. */}}
{{- range list "console.csv" "console.json" "history.csv" "history.json" }}
  {{- $_ := set $paths (print $base "/" .) "ImplementationSpecific" }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
{{ include "hoofprint.metadata" (dict "root" . "annotations" .Values.ingress.annotations) }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - hosts: [{{ quote $.Values.ingress.host }}]
      secretName: {{ quote . }}
  {{- end }}
  rules:
    - host: {{ quote .Values.ingress.host }}
      http:
        paths:
          {{- range $path, $type := $paths }}
          - path: {{ $path }}
            pathType: {{ $type }}
            backend:
              service: {name: {{ include "hoofprint.name" $ | quote }}, port: {name: http}}
          {{- end }}
{{- end }}
