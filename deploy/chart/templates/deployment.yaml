{{- $webhook := and (include "understudy.hasWebhook" .) .Values.webhook -}}
apiVersion: apps/v1
kind: Deployment
{{ include "understudy.metadata" (list . "understudy" .Release.Namespace) }}
  annotations:
    understudy.dev/watches: {{ join "," .Values.watchNamespaces | default "*" | quote }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- include "understudy.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "understudy.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: understudy
      {{- if include "understudy.makesPriorityClass" . }}
      priorityClassName: {{ include "understudy.clusterName" . }}
      {{- else if .Values.priorityClassName }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      {{- end }}
      {{- include "understudy.pod" . | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "understudy.selector" . | nindent 14 }}
      affinity:
        {{- if .Values.affinity }}
        {{- toYaml .Values.affinity | nindent 8 }}
        {{- else }}
        {{- /* Not a second spread constraint: nodes that have no zone would then be scored by neither. */}}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels:
                    {{- include "understudy.selector" . | nindent 20 }}
        {{- end }}
      containers:
        - name: understudy
          {{- include "understudy.container" . | nindent 10 }}
          args:
            - run
            - --metrics-bind-address=:8080
            - --health-probe-bind-address=:8081
            - --log-level={{ .Values.logLevel }}
            {{- if .Values.surgeOnly }}
            - --surge-only
            {{- else }}
            - --scheduler-name={{ .Values.schedulerName }}
            {{- end }}
            - --surge-deadline={{ .Values.surge.deadline }}
            - --surge-limit={{ int .Values.surge.limit }}
            - --surge-keep={{ .Values.surge.keep }}
            {{- if not .Values.roleMetrics }}
            - --no-role-metrics
            {{- end }}
            {{- with .Values.watchNamespaces }}
            - --watch-namespaces={{ join "," . }}
            {{- end }}
            {{- with $webhook }}
            - --webhook-bind-address=:{{ .port }}
            {{- if .certificateSecret }}
            - --webhook-cert-dir=/etc/understudy/certificate
            {{- else }}
            - --webhook-secret={{ $.Release.Namespace }}/understudy-webhook
            - --webhook-configuration={{ include "understudy.clusterName" $ }}
            - --webhook-host=understudy-webhook.{{ $.Release.Namespace }}.svc
            {{- end }}
            {{- if .clientCAConfigMap }}
            - --webhook-client-ca=/etc/understudy/client-ca/ca.crt
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: 8080
            - name: probes
              containerPort: 8081
            {{- with $webhook }}
            - name: webhook
              containerPort: {{ .port }}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- if $webhook }}
          # The webhook fails open, so it must answer until the Service has stopped sending to this pod.
          lifecycle:
            preStop:
              sleep: {seconds: 3}
          {{- end }}
          {{- /* No emptyDir, for which `kubectl drain` would ask for a flag. */}}
          {{- if and $webhook (or $webhook.certificateSecret $webhook.clientCAConfigMap) }}
          volumeMounts:
            {{- if $webhook.certificateSecret }}
            - name: certificate
              mountPath: /etc/understudy/certificate
              readOnly: true
            {{- end }}
            {{- if $webhook.clientCAConfigMap }}
            - name: client-ca
              mountPath: /etc/understudy/client-ca
              readOnly: true
            {{- end }}
      volumes:
        {{- with $webhook.certificateSecret }}
        - name: certificate
          secret:
            secretName: {{ quote . }}
        {{- end }}
        {{- with $webhook.clientCAConfigMap }}
        - name: client-ca
          configMap:
            name: {{ quote . }}
        {{- end }}
          {{- end }}
