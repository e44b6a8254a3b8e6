"""What `make manifests` derives from the CRDs, with a module for each tool that reads it."""
