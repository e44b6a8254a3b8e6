# One replica, and a budget that allows no eviction: without Understudy its node cannot be drained.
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
      terminationGracePeriodSeconds: 6
      containers:
        - name: httpd
          image: localhost/busybox:e2e
          command: [httpd, -f, -p, "8080", -h, /]
          readinessProbe:
            httpGet: {path: /, port: 8080}
            periodSeconds: 1
            timeoutSeconds: 5
          # Any server must outlast the news of its end on the way to kube-proxy.
          lifecycle:
            preStop:
              sleep: {seconds: 4}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: web
spec:
  minAvailable: 1
  selector:
    matchLabels: {app: web}
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports:
    - port: 8080
---
# The dependency earns it a finalizer, and the opt-in a budget. Uninstalling must remove both.
apiVersion: workloads.x-k8s.io/v1alpha2
kind: RoleBasedGroup
metadata:
  name: model
  annotations:
    understudy.dev/surge: enabled
spec:
  roleTemplates:
    - name: server
      template:
        spec:
          terminationGracePeriodSeconds: 6
          containers:
            - name: httpd
              image: localhost/busybox:e2e
              command: [httpd, -f, -p, "8080", -h, /]
              readinessProbe:
                httpGet: {path: /, port: 8080}
                periodSeconds: 1
                timeoutSeconds: 5
              lifecycle:
                preStop:
                  sleep: {seconds: 4}
  roles:
    - name: engine
      leaderWorkerPattern:
        size: 2
        templateRef: {name: server}
    - name: router
      dependencies: [engine]
      standalonePattern:
        templateRef: {name: server}
---
apiVersion: v1
kind: Service
metadata:
  name: model
spec:
  selector:
    rbg.workloads.x-k8s.io/group-name: model
    rbg.workloads.x-k8s.io/role-name: router
  ports:
    - port: 8080
