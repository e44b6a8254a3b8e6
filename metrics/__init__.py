"""The Prometheus metrics, one module for each area. Importing one registers nothing."""
