# An instance of unlike pods: two ranks start after their store, and are told its address and port.
apiVersion: workloads.x-k8s.io/v1alpha2
kind: RoleBasedGroup
metadata:
  name: cache
spec:
  roles:
    - name: shard
      replicas: 2
      customComponentsPattern:
        components:
          - name: store
            annotations:
              rolebasedgroup.workloads.x-k8s.io/port-allocator: |
                {"allocations": [{"name": "rpc", "env": "STORE_PORT"}]}
            template:
              spec:
                containers:
                  - name: store
                    image: busybox:1.37
                    command: [httpd, -f, -p, $(STORE_PORT)]

          - name: rank
            size: 2
            annotations:
              rolebasedgroup.workloads.x-k8s.io/component-depends-on: |
                {"startAfter": ["store"]}
              rolebasedgroup.workloads.x-k8s.io/component-discovery: |
                {
                  "addressRefs": [{"env": "STORE_HOST", "component": "store"}],
                  "portRefs": [{"env": "STORE_PORT", "component": "store", "portName": "rpc"}]
                }
            template:
              spec:
                containers:
                  - name: rank
                    image: busybox:1.37
                    command: [sleep, infinity]
                    env:
                      - name: STORE_URL
                        value: http://$(STORE_HOST):$(STORE_PORT)
