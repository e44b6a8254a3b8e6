{{- /* Helm renders before it writes, so a failure here changes nothing. */ -}}

{{- if not (or .Values.clusterObjects .Values.watchNamespaces) }}
{{- fail "clusterObjects=false needs watchNamespaces: watching every namespace takes a ClusterRole." }}
{{- end }}
{{- if and .Values.surgeOnly (not .Values.clusterObjects) }}
{{- fail "surgeOnly needs clusterObjects: an operator that cannot see nodes surges nothing." }}
{{- end }}
{{- with .Values.webhook }}
{{- if and .certificateSecret (not (or .caBundle .annotations)) }}
{{- fail "webhook.certificateSecret needs webhook.caBundle, or webhook.annotations for a CA injector: the API server would not trust the webhook." }}
{{- end }}
{{- if and .caBundle (not .certificateSecret) }}
{{- fail "webhook.caBundle needs webhook.certificateSecret: the operator sets the bundle of its own certificate." }}
{{- end }}
{{- end }}

{{- /* Discovery needs no permission, and Argo CD, which cannot look objects up, passes it in. */ -}}
{{- $upstream := list }}
{{- range list "v1alpha1/RoleBasedGroup" "v1alpha1/Instance" "v1alpha1/InstanceSet" "v1alpha2/RoleInstance" "v1alpha2/RoleInstanceSet" }}
{{- if $.Capabilities.APIVersions.Has (print "workloads.x-k8s.io/" .) }}
{{- $upstream = append $upstream (print "the CRD of workloads.x-k8s.io/" .) }}
{{- end }}
{{- end }}

{{- if .Values.clusterObjects }}
{{- range (lookup "apps/v1" "Deployment" "" "").items }}
{{- $where := print .metadata.namespace "/" .metadata.name }}
{{- /* `understudy adopt` leaves it at 0 replicas, for --undo. */}}
{{- if and (eq (dig "labels" "control-plane" "" .metadata) "rbgs-controller") .spec.replicas }}
{{- $upstream = append $upstream (print "the Deployment " $where) }}
{{- end }}
{{- $theirs := dig "annotations" "understudy.dev/watches" "" .metadata }}
{{- if and $theirs (ne .metadata.namespace $.Release.Namespace) }}
{{- $overlap := or (eq $theirs "*") (empty $.Values.watchNamespaces) }}
{{- range splitList "," $theirs }}{{ $overlap = or $overlap (has . $.Values.watchNamespaces) }}{{ end }}
{{- if $overlap }}
{{- fail (print "Understudy already runs as " $where ", watching " $theirs ". Two operators would fight over one namespace: give each its own watchNamespaces. Nothing was changed.") }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- if and $upstream (not .Values.surgeOnly) }}
{{- fail (print "sgl-project/rbg is installed: found " (join ", " $upstream) ". Understudy serves the same kinds, so the two cannot share a cluster. Nothing was changed. To take its groups over with no restart, run `understudy adopt` first; see docs/from-rbg.md. To run surge alone beside it, set surgeOnly=true.") }}
{{- end }}
