# Adds our health checks to Argo CD's own manifests. List this folder under `components:`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: argocd-cm.yaml
    target: {kind: ConfigMap, name: argocd-cm}
