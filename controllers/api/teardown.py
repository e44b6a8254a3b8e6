"""What the finalizer controller stores."""

FINALIZER = "understudy.dev/teardown"
DEADLINE = "understudy.dev/teardown-deadline"
"""Annotation on a group: how long its ordered teardown may take, such as `5m`."""
TERMINATING = "Terminating"
