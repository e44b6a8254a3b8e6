{{/* Names are fixed, not the release's: one operator a namespace is all that makes sense. */}}

{{- define "understudy.selector" -}}
app.kubernetes.io/name: understudy
app.kubernetes.io/component: operator
{{- end }}

{{- define "understudy.labels" -}}
app.kubernetes.io/name: understudy
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Takes (list $ NAME NAMESPACE [LABELS]). The namespace is empty for a cluster-scoped object. */}}
{{- define "understudy.metadata" -}}
metadata:
  name: {{ index . 1 }}
  {{- with index . 2 }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- $labels := include "understudy.labels" (first .) | fromYaml }}
    {{- range slice . 3 }}{{ $labels = merge $labels . }}{{ end }}
    {{- toYaml $labels | nindent 4 }}
{{- end }}

{{/* For cluster-scoped objects, of which each namespaced install needs its own. */}}
{{- define "understudy.clusterName" -}}
understudy{{ if .Values.watchNamespaces }}-in-{{ .Release.Namespace }}{{ end }}
{{- end }}

{{/* The CRDs that this install serves, as a JSON list. */}}
{{- define "understudy.crds" -}}
{{- $served := list }}
{{- range .Files.Get "files/crds.yaml" | splitList "\n---\n" | rest }}
{{- $crd := fromYaml . }}
{{- if or (not $.Values.surgeOnly) (eq $crd.spec.names.kind "Surge") }}{{ $served = append $served $crd }}{{ end }}
{{- end }}
{{- toJson $served }}
{{- end }}

{{/* These three are empty for false. */}}
{{- define "understudy.hasWebhook" -}}
{{ if and .Values.webhook.enabled .Values.clusterObjects }}true{{ end }}
{{- end }}

{{- define "understudy.makesCertificate" -}}
{{ if and (include "understudy.hasWebhook" .) (not .Values.webhook.certificateSecret) }}true{{ end }}
{{- end }}

{{- define "understudy.makesPriorityClass" -}}
{{ if and .Values.clusterObjects (not .Values.priorityClassName) }}true{{ end }}
{{- end }}

{{/* What the operator's pods and the release Job's have in common. */}}
{{- define "understudy.pod" -}}
enableServiceLinks: false
{{- range $field, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- with $value }}
{{ $field }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- end }}

{{- define "understudy.container" -}}
{{- $image := .Values.image }}
{{- $version := $image.digest | empty | ternary (print ":" ($image.tag | default .Chart.AppVersion)) (print "@" $image.digest) -}}
image: {{ print $image.repository $version | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
resources:
  {{- toYaml .Values.resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/*
A role and its binding to one of our service accounts. Takes a dict of root, name, account, rules,
namespace (empty: cluster-wide) and, optionally, annotations.
*/}}
{{- define "understudy.grant" -}}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := include "understudy.metadata" (list .root .name .namespace) }}
{{- with .annotations }}{{ $metadata = print $metadata "\n  annotations:" (nindent 4 .) }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ $metadata }}
rules:
  {{- trim .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ $metadata }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name }}
subjects:
  - kind: ServiceAccount
    name: {{ .account }}
    namespace: {{ quote .root.Release.Namespace }}
{{- end }}
