"""What the tests share. The names here are for the real control plane; see tests/integration/conftest.py."""

from runtime.testing.api import ApiError
from runtime.testing.background import together
from runtime.testing.pods import is_ready
from runtime.testing.recorder import is_serving
from runtime.testing.waiting import eventually
from tests.support.objects import budget, condition, deployment, names, pod, template, uids

__all__ = [
    "ApiError",
    "budget",
    "condition",
    "deployment",
    "eventually",
    "is_ready",
    "is_serving",
    "names",
    "pod",
    "template",
    "together",
    "uids",
]
