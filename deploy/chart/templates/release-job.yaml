{{- /*
Runs after the rest is deleted. The operator's account and bindings are gone by then, so even a pod that is
still terminating can put back nothing that this removes.
*/ -}}
{{- define "understudy.hook" -}}
helm.sh/hook: post-delete
helm.sh/hook-weight: {{ quote . }}
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end -}}
apiVersion: v1
kind: ServiceAccount
{{ include "understudy.metadata" (list . "understudy-release" .Release.Namespace) }}
  annotations:
    {{- include "understudy.hook" 0 | nindent 4 }}

{{- $grant := dict "root" . "name" "understudy-release" "account" "understudy-release" }}
{{- $grant = merge $grant (dict "rules" (include "understudy.rules.release" .) "annotations" (include "understudy.hook" 0)) }}
{{- range .Values.watchNamespaces | default (list "") }}
{{- include "understudy.grant" (set $grant "namespace" .) }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
{{ include "understudy.metadata" (list . "understudy-release" .Release.Namespace) }}
  annotations:
    {{- include "understudy.hook" 1 | nindent 4 }}
spec:
  backoffLimit: 2
  # Within the five minutes that Helm waits.
  activeDeadlineSeconds: 280
  template:
    metadata:
      labels:
        app.kubernetes.io/name: understudy
        app.kubernetes.io/component: release
    spec:
      serviceAccountName: understudy-release
      restartPolicy: Never
      {{- include "understudy.pod" . | nindent 6 }}
      containers:
        - name: release
          {{- include "understudy.container" . | nindent 10 }}
          args:
            - release
            {{- range .Values.watchNamespaces }}
            - --namespace={{ . }}
            {{- end }}
