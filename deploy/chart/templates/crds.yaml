{{- /* Templates, because Helm never upgrades what is in crds/. Deleting a CRD would delete every group. */ -}}
{{- if and .Values.crds.install .Values.clusterObjects }}
{{- $helmKeeps := dict "helm.sh/resource-policy" "keep" }}
{{- $argoKeeps := dict "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
{{- $crds := include "understudy.crds" . | fromJsonArray }}
{{- range $crds }}{{ $_ := set .metadata "annotations" $argoKeeps }}{{ end }}

{{- $seesCluster := lookup "apps/v1" "Deployment" .Release.Namespace "" }}
{{- if or $seesCluster .Release.IsUpgrade .Values.surgeOnly }}
{{- range $crds }}
---
{{ merge (dict "metadata" (dict "annotations" (deepCopy $helmKeeps))) . | toYaml }}
{{- end }}
{{- else }}
{{- /*
Under `helm template`, checks.yaml finds nothing, so the guard at the head of the file has to refuse instead.
Helm would print it after the CRDs, unless they are all in one list. `helm lint` wants that to have a name.
*/}}
{{- $guard := .Files.Get "files/crds.yaml" | splitList "\n---\n" | first | fromYaml }}
{{- $metadata := dict "name" "understudy-crds" "annotations" $helmKeeps }}
---
{{ dict "apiVersion" "v1" "kind" "List" "metadata" $metadata "items" (prepend $crds $guard) | toYaml }}
{{- end }}
{{- end }}
