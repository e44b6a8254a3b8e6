apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "understudy.metadata" (list . "understudy" .Release.Namespace) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "understudy.selector" . | nindent 6 }}
{{- if include "understudy.makesPriorityClass" . }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
{{ include "understudy.metadata" (list . (include "understudy.clusterName" .) "") }}
description: Understudy is scheduled ahead of the pods that a drain moves, but stops none to make room.
value: 1000000000
preemptionPolicy: Never
{{- end }}
