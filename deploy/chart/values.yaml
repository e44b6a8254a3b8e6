# For a parent chart's `condition: understudy.enabled`. Nothing here reads it.
enabled: true

image:
  # No image is published. Build deploy/Dockerfile, push it, and name it here.
  # The default works only on nodes that the image was loaded into.
  repository: localhost/understudy
  # Empty means the chart's appVersion.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Empty means every namespace. Otherwise the operator gets Roles in these, and can write nowhere else.
watchNamespaces: []
# false creates nothing outside namespaces: no CRD, ClusterRole, webhook or PriorityClass.
# It needs watchNamespaces. The operator then cannot see nodes, so nothing surges.
clusterObjects: true
# true surges Deployments and runs no groups. It installs only the Surge CRD, so it can run beside sgl-project/rbg.
surgeOnly: false
crds:
  # Install and upgrade the CRDs. Uninstalling keeps them either way.
  install: true

logLevel: info
# Whose PodGroups to make for gang scheduling: scheduler-plugins or volcano.
schedulerName: scheduler-plugins
surge:
  # How long a surge may go without progress.
  deadline: 30m
  # Surges under way at once.
  limit: 50
  # How long a finished Surge stays to be looked at.
  keep: 1h
# More flags for `understudy run`.
extraArgs: []

webhook:
  enabled: true
  # The operator's own namespace is always excluded too.
  excludeNamespaces: [kube-system]
  port: 9443
  # A kubernetes.io/tls Secret for understudy-webhook.<namespace>.svc. Empty: the operator makes its own.
  certificateSecret: ""
  # The PEM that signed certificateSecret, unless an injector named in `annotations` supplies it.
  caBundle: ""
  annotations: {}
  # A ConfigMap whose ca.crt signed the API server's client certificate, to authenticate it as the caller.
  clientCAConfigMap: ""

replicas: 2
resources:
  requests:
    cpu: 100m
    memory: 256Mi
  # No CPU limit: a throttled leader renews its lease late.
  limits:
    memory: 1Gi
# An existing PriorityClass. Empty: the chart makes one.
priorityClassName: ""
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
# Empty prefers a different zone for each replica. Different nodes are always preferred.
affinity: {}

# Metrics and alerts that name a group: 7 series for each role, and one for the group.
roleMetrics: true
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
  # Added to every alert, for routing.
  alertLabels: {}
  # Where your people read this project's docs/ folder, such as https://git.example.com/understudy/blob/main/docs.
  # Each alert then has a runbook_url.
  docsUrl: ""
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
networkPolicy:
  enabled: false
  # NetworkPolicy peers. An empty list allows any.
  metricsFrom:
    - namespaceSelector: {}
  webhookFrom: []
  apiServerTo: []
  apiServerPorts: [443, 6443]
