# Its name becomes the `job` label that the alerts select.
apiVersion: v1
kind: Service
{{ include "understudy.metadata" (list . "understudy" .Release.Namespace (dict "app.kubernetes.io/component" "metrics")) }}
spec:
  clusterIP: None
  # An unready replica's metrics say why it is.
  publishNotReadyAddresses: true
  selector:
    {{- include "understudy.selector" . | nindent 4 }}
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "understudy.metadata" (list . "understudy" .Release.Namespace .Values.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: understudy
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
      # A role's series have their group's namespace, which must not give way to the operator's.
      honorLabels: true
{{- end }}
{{- if .Values.prometheusRule.enabled }}
{{- /* Narrowed to this install, so that another's leader cannot stand in for ours. */}}
{{- $ours := printf `job="understudy", namespace=%q` .Release.Namespace }}
{{- $alerts := .Files.Get "files/alerts.yaml" | replace `job="understudy"` $ours | fromYaml }}
{{- $groups := list }}
{{- range $alerts.groups }}
{{- $isOfRoles := eq .name "understudy-roles" }}
{{- range $rule := .rules }}
{{- /* An alert about a role is routed by its group's namespace, and any other by the operator's. */}}
{{- $namespace := $isOfRoles | ternary dict (dict "namespace" $.Release.Namespace) }}
{{- $_ := mergeOverwrite .labels $namespace $.Values.prometheusRule.alertLabels }}
{{- with $.Values.prometheusRule.docsUrl }}
{{- $_ := set $rule.annotations "runbook_url" (printf "%s/%s" (trimSuffix "/" .) (trimPrefix "docs/" $rule.annotations.runbook)) }}
{{- end }}
{{- end }}
{{- if or $.Values.roleMetrics (not $isOfRoles) }}
{{- $groups = append $groups . }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "understudy.metadata" (list . "understudy" .Release.Namespace .Values.prometheusRule.labels) }}
spec:
  {{- toYaml (dict "groups" $groups) | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "understudy.metadata" (list . "understudy-dashboard" .Release.Namespace .Values.dashboard.labels) }}
data:
  understudy.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
