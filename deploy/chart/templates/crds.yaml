{{- /* Templates, because Helm never upgrades what is in crds/. Deleting a CRD would delete every group. */ -}}
{{- if and .Values.crds.install .Values.clusterObjects }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
{{- range .Files.Get "files/crds.yaml" | splitList "\n---\n" }}
---
{{ merge (fromYaml .) (dict "metadata" (dict "annotations" $keep)) | toYaml }}
{{- end }}
{{- end }}
