apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  annotations:
    understudy.dev/surge: enabled
spec:
  replicas: 1
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      nodeSelector: {pool: web}
      containers:
        - {name: web, image: example.com/web:1}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: web
spec:
  minAvailable: 1
  selector:
    matchLabels: {app: web}
