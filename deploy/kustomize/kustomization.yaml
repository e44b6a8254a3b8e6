# Teaches Kustomize our kinds. List this folder under `components:`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components: [built-in-kinds, our-kinds]
