# Each instance in one rack, and prefill in the same block as decode. See docs/topology.md.
# The policy comes first, so that the group's first pods are already under it.
apiVersion: workloads.x-k8s.io/v1alpha2
kind: CoordinatedPolicy
metadata:
  name: llm
spec:
  policies:
    - name: near
      roles: [prefill, decode]
      strategy:
        scheduling:
          topologyConstraint:
            pack:
              required: example.com/block
---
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
            - name: engine
              image: example.com/engine:1
              resources:
                limits:
                  nvidia.com/gpu: 8
  roles:
    - name: prefill
      replicas: 1
      instanceTopologyConstraint:
        pack:
          required: example.com/rack
      leaderWorkerPattern:
        size: 2
        templateRef:
          name: engine
    - name: decode
      replicas: 2
      instanceTopologyConstraint:
        pack:
          required: example.com/rack
      leaderWorkerPattern:
        size: 2
        templateRef:
          name: engine
