# A router in front of prefill and decode engines, each engine instance a leader and one worker.
# The pods only sleep: put in your own images and commands.
apiVersion: workloads.x-k8s.io/v1alpha2
kind: RoleBasedGroup
metadata:
  name: chat
  annotations:
    # In a drain, a spare instance is Ready before the old one may be evicted.
    understudy.dev/surge: enabled
spec:
  roleTemplates:
    - name: engine
      template:
        spec:
          terminationGracePeriodSeconds: 5
          containers:
            - name: engine
              image: busybox:1.37
              command: [sleep, infinity]
              env:
                - name: DIST_INIT_ADDR
                  value: $(RBG_LWP_LEADER_ADDRESS):5000
  roles:
    - name: prefill
      replicas: 2
      servicePorts:
        - {name: http, port: 8000}
      leaderWorkerPattern:
        size: 2
        templateRef:
          name: engine
          patch:
            spec:
              containers:
                - name: engine
                  env:
                    - {name: MODE, value: prefill}

    - name: decode
      replicas: 2
      servicePorts:
        - {name: http, port: 8000}
      rolloutStrategy:
        rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
      leaderWorkerPattern:
        size: 2
        templateRef:
          name: engine
          patch:
            spec:
              containers:
                - name: engine
                  env:
                    - {name: MODE, value: decode}

    # It starts last and stops first, and finds the engines in /etc/rbg/config.yaml.
    - name: router
      dependencies: [prefill, decode]
      standalonePattern:
        template:
          spec:
            terminationGracePeriodSeconds: 5
            containers:
              - name: router
                image: busybox:1.37
                command: [sleep, infinity]
