"""An API server in memory, on which the real runtime runs unchanged and in virtual time."""
