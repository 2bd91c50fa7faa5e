{{- $name := include "hoofprint.name" . }}
{{- $settings := include "hoofprint.settings" . | fromJson }}
{{- $secrets := include "hoofprint.secrets" . | fromJson }}
{{- $stores := include "hoofprint.stores" . }}
{{- $isFleetConsole := include "hoofprint.isFleetConsole" . }}
{{- $sides := list
  (dict "name" "collector" "command" "collect" "portName" "metrics" "port" $settings.METRICS_PORT)
  (dict "name" "console" "command" "serve" "portName" "http" "port" $settings.SERVER_PORT)
}}
{{- if $isFleetConsole }}
  {{- $sides = list (set (last $sides) "command" "serve, --fleet") }}
{{- else if include "hoofprint.ships" . }}
  {{- $sides = append $sides (dict "name" "shipper" "command" "ship") }}
{{- end }}
{{- $replicas := toJson (.Values.fleetConsole).replicas }}
apiVersion: apps/v1
kind: Deployment
{{ include "hoofprint.metadata" (dict "root" . "annotations" (ternary (dict "hoofprint/replicas" $replicas) nil (not (empty $isFleetConsole)))) }}
spec:
  {{- if $isFleetConsole }}
  {{- /* What an autoscaler or `kubectl scale` has set stays, until the value itself is changed. */}}
  {{- $live := lookup "apps/v1" "Deployment" .Release.Namespace $name }}
  {{- $isUnchanged := eq $replicas (dig "metadata" "annotations" "hoofprint/replicas" $replicas $live) }}
  {{- range dig "metadata" "managedFields" list $live }}
    {{- if and $isUnchanged (eq (.subresource | default "") "scale") }}{{ $replicas = toJson $live.spec.replicas }}{{ end }}
  {{- end }}
  {{- if ne $replicas "null" }}
  replicas: {{ $replicas }}
  {{- end }}
  strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  {{- else }}
  # The history file has one writer, so the old pod must end before the new one starts.
  replicas: 1
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{- include "hoofprint.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "hoofprint.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        checksum/settings: {{ list $settings $secrets | toJson | sha256sum | quote }}
        kubectl.kubernetes.io/default-container: {{ (first $sides).name }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      automountServiceAccountToken: false
      # A Service named redis or metrics would set REDIS_PORT or METRICS_PORT.
      enableServiceLinks: false
      # The collector takes up to 25 seconds to write what it holds.
      terminationGracePeriodSeconds: 40
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $field, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      containers:
        {{- range $sides }}
        - name: {{ .name }}
          image: {{ printf "%s:%s" $.Values.image.repository ($.Values.image.tag | default $.Chart.AppVersion) | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command: [hoofprint, {{ .command }}]
          envFrom:
            - configMapRef: {name: {{ quote $name }}}
          {{- with $secrets }}
          env:
            {{- range $variable, $value := . }}
            - name: {{ $variable }}
              valueFrom:
                {{- if kindIs "map" $value }}
                secretKeyRef: {name: {{ quote $value.existingSecret }}, key: {{ $value.key | default $variable | quote }}}
                {{- else }}
                secretKeyRef: {name: {{ quote $name }}, key: {{ $variable }}}
                {{- end }}
            {{- end }}
          {{- end }}
          {{- if .port }}
          ports:
            - {name: {{ .portName }}, containerPort: {{ .port }}}
          # No probe depends on Redis. Start-up gets ten minutes, to recover or migrate a large file.
          startupProbe:
            httpGet: {path: /healthz, port: {{ .portName }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: {{ .portName }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: {{ .portName }}}
            timeoutSeconds: 5
          {{- end }}
          resources: {{ get $.Values.resources .name | default dict | toJson }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $stores }}
            # Readers too write to SQLite's -shm file.
            - {name: data, mountPath: /data}
            {{- end }}
            {{- if $.Values.redisTLS.existingSecret }}
            - {name: redis-tls, mountPath: /etc/redis-tls, readOnly: true}
            {{- end }}
            {{- if ($.Values.redisPasswordFile).existingSecret }}
            # Not a subPath, which Kubernetes would never update.
            - {name: redis-password, mountPath: /etc/redis-password, readOnly: true}
            {{- end }}
        {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if $stores }}
        - name: data
          persistentVolumeClaim: {claimName: {{ .Values.persistence.existingClaim | default $name | quote }}}
        {{- end }}
        {{- with .Values.redisTLS.existingSecret }}
        - name: redis-tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with (.Values.redisPasswordFile).existingSecret }}
        - name: redis-password
          secret: {secretName: {{ quote . }}}
        {{- end }}
