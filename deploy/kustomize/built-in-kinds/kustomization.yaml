# A custom schema replaces Kustomize's own, and a patch of a Deployment would then drop its other containers.
# But Kustomize keeps its own if it has first read an object of a kind that Kubernetes lacks. This is such an
# object, and it changes nothing.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
transformers:
  - |
    apiVersion: builtin
    kind: AnnotationsTransformer
    metadata: {name: nothing}
