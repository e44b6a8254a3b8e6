apiVersion: v1
kind: ServiceAccount
{{ include "understudy.metadata" (list . "understudy" .Release.Namespace) }}

{{- $operator := dict "root" . "account" "understudy" }}
{{- $workloads := include "understudy.rules.workloads" . }}
{{- include "understudy.grant" (merge (dict "name" "understudy" "namespace" .Release.Namespace "rules" (include "understudy.rules.home" .)) $operator) }}

{{- range .Values.watchNamespaces }}
{{- include "understudy.grant" (merge (dict "name" "understudy-workloads" "namespace" . "rules" $workloads) $operator) }}
{{- end }}

{{- if .Values.clusterObjects }}
{{- $rules := print (include "understudy.rules.cluster" .) (empty .Values.watchNamespaces | ternary $workloads "") }}
{{- include "understudy.grant" (merge (dict "name" (include "understudy.clusterName" .) "namespace" "" "rules" $rules) $operator) }}
{{- end }}
