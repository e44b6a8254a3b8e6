# Two copies of a group. Each keeps its pods on one node, which the other may not use.
apiVersion: workloads.x-k8s.io/v1alpha2
kind: RoleBasedGroupSet
metadata:
  name: cell
spec:
  replicas: 2
  groupTemplate:
    annotations:
      rbg.workloads.x-k8s.io/group-exclusive-topology: kubernetes.io/hostname
    spec:
      roles:
        - name: engine
          leaderWorkerPattern:
            size: 2
            template:
              spec:
                containers:
                  - name: engine
                    image: busybox:1.37
                    command: [sleep, infinity]
