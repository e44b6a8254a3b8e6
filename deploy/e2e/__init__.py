"""The image and the chart on real kubelets, inside Linux namespaces: `python -m deploy.e2e`, as root."""
