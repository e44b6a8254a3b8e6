{{- /* Kubernetes adds view's rules to edit, and edit's to admin. */ -}}
{{- if .Values.clusterObjects }}
{{- $name := include "understudy.clusterName" . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "understudy.metadata" (list . (print $name "-view") "" (dict "rbac.authorization.k8s.io/aggregate-to-view" "true")) }}
rules:
  - apiGroups: [understudy.dev]
    resources: [surges]
    verbs: [get, list, watch]
{{- if not .Values.surgeOnly }}
  - apiGroups: [workloads.x-k8s.io]
    resources:
      - rolebasedgroups
      - rolebasedgroupsets
      - rolebasedgroupsets/scale
      - rolebasedgroupscalingadapters
      - rolebasedgroupscalingadapters/scale
      - rolebasedgroupwarmups
      - coordinatedpolicies
      - clusterengineruntimeprofiles
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "understudy.metadata" (list . (print $name "-edit") "" (dict "rbac.authorization.k8s.io/aggregate-to-edit" "true")) }}
rules:
  - apiGroups: [workloads.x-k8s.io]
    resources:
      - rolebasedgroups
      - rolebasedgroupsets
      - rolebasedgroupscalingadapters
      - rolebasedgroupwarmups
      - coordinatedpolicies
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [workloads.x-k8s.io]
    resources: [rolebasedgroupsets/scale, rolebasedgroupscalingadapters/scale]
    verbs: [update, patch]
{{- end }}
{{- end }}
