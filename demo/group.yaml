apiVersion: workloads.x-k8s.io/v1alpha2
kind: RoleBasedGroup
metadata:
  name: llm
spec:
  roleTemplates:
    - name: engine
      template:
        spec:
          containers:
            - {name: engine, image: example.com/engine:1}
  roles:
    - name: router
      dependencies: [prefill, decode]
      standalonePattern:
        template:
          spec:
            containers:
              - {name: router, image: example.com/router:1}
    - name: prefill
      replicas: 2
      leaderWorkerPattern:
        size: 2
        templateRef: {name: engine}
    - name: decode
      replicas: 2
      leaderWorkerPattern:
        size: 2
        templateRef: {name: engine}
