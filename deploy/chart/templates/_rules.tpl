{{/* What the operator may do wherever it watches. It gets what it writes, to settle a write that timed out. */}}
{{- define "understudy.rules.workloads" }}
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, patch, delete]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
# Listed to see whether an autoscaler is adding a node, or has had a spot notice.
- apiGroups: [""]
  resources: [events]
  verbs: [list, create, patch]
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [deployments, statefulsets]
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [replicasets]
  verbs: [get, list, watch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, watch]
- apiGroups: [workloads.x-k8s.io]
  resources: [rolebasedgroups, coordinatedpolicies]
  verbs: [get, list, watch]
- apiGroups: [understudy.dev]
  resources: [surges]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [understudy.dev]
  resources: [surges/status]
  verbs: [patch]
# OwnerReferencesPermissionEnforcement asks for this before it lets a reference block its owner's deletion.
- apiGroups: [apps]
  resources: [replicasets/finalizers]
  verbs: [update]
{{- if not .Values.surgeOnly }}
{{- include "understudy.rules.groups" . }}
{{- end }}
{{- end }}

{{/* What it needs besides to run groups. */}}
{{- define "understudy.rules.groups" }}
- apiGroups: [""]
  resources: [pods]
  verbs: [create]
# Readiness gates.
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [services, configmaps]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [apps]
  resources: [controllerrevisions]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [create, patch, delete]
- apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh]
  resources: [podgroups]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [workloads.x-k8s.io]
  resources: [rolebasedgroups, rolebasedgroupscalingadapters]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [workloads.x-k8s.io]
  resources: [rolebasedgroupwarmups]
  verbs: [get, list, watch, create, delete]
- apiGroups: [workloads.x-k8s.io]
  resources: [rolebasedgroupsets]
  verbs: [get, list, watch]
- apiGroups: [workloads.x-k8s.io]
  resources:
    - rolebasedgroups/status
    - rolebasedgroupsets/status
    - rolebasedgroupscalingadapters/status
    - rolebasedgroupwarmups/status
    - coordinatedpolicies/status
  verbs: [patch]
- apiGroups: [workloads.x-k8s.io]
  resources: [rolebasedgroups/finalizers, rolebasedgroupsets/finalizers, rolebasedgroupwarmups/finalizers]
  verbs: [update]
{{- end }}

{{/* What it may do to cluster-scoped objects. */}}
{{- define "understudy.rules.cluster" }}
- apiGroups: [""]
  resources: [nodes, namespaces]
  verbs: [list, watch]
{{- if not .Values.surgeOnly }}
- apiGroups: [workloads.x-k8s.io]
  resources: [clusterengineruntimeprofiles]
  verbs: [list, watch]
{{- end }}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames:
    {{- range include "understudy.crds" . | fromJsonArray }}
    - {{ .metadata.name }}
    {{- end }}
  verbs: [get]
{{- if not .Values.watchNamespaces }}
# To name the priority level that throttles it.
- apiGroups: [flowcontrol.apiserver.k8s.io]
  resources: [prioritylevelconfigurations]
  verbs: [list]
{{- end }}
{{- if include "understudy.makesCertificate" . }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  resourceNames: [{{ include "understudy.clusterName" . }}]
  verbs: [get, patch]
{{- end }}
{{- end }}

{{/* What it may do in its own namespace. */}}
{{- define "understudy.rules.home" }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, list, watch, create, patch]
{{- if include "understudy.makesCertificate" . }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [understudy-webhook]
  verbs: [get, patch]
{{- end }}
{{- end }}

{{/* What `understudy release` may do. It creates nothing. */}}
{{- define "understudy.rules.release" }}
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, patch, delete]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [list]
- apiGroups: [apps]
  resources: [replicasets]
  verbs: [get, list]
- apiGroups: [apps]
  resources: [replicasets/finalizers]
  verbs: [update]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, delete]
- apiGroups: [workloads.x-k8s.io]
  resources: [rolebasedgroups]
  verbs: [get, list{{ if not .Values.surgeOnly }}, patch{{ end }}]
- apiGroups: [understudy.dev]
  resources: [surges]
  verbs: [get, list, patch, delete]
{{- if not .Values.watchNamespaces }}
# So that it gives back no pod on a lost node.
- apiGroups: [""]
  resources: [nodes]
  verbs: [list]
{{- end }}
{{- end }}
