{{- with and .Values.networkPolicy.enabled .Values.networkPolicy -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "understudy.metadata" (list $ "understudy" $.Release.Namespace) }}
spec:
  podSelector:
    matchLabels:
      {{- include "understudy.selector" $ | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - port: metrics
      from: {{ toJson .metricsFrom }}
    {{- if include "understudy.hasWebhook" $ }}
    - ports:
        - port: webhook
      from: {{ toJson .webhookFrom }}
    {{- end }}
  egress:
    - ports:
        {{- range .apiServerPorts }}
        - port: {{ . }}
        {{- end }}
      to: {{ toJson .apiServerTo }}
    # Some providers give pods the API server's name instead of its address.
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
{{- end }}
