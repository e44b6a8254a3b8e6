# The CRDs are applied apart, from chart/files/crds.yaml, so that deleting or pruning this deletes no group.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - understudy.yaml
