"""The test kit: a local control plane, simulated kubelets, a fault proxy and a fake cluster."""
