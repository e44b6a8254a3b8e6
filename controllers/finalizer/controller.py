"""Wires the finalizer controller."""

from functools import partial
from typing import Any

from prometheus_client import CollectorRegistry

from controllers.api import teardown
from controllers.api.core import Pod
from controllers.api.group import RoleBasedGroup
from controllers.finalizer import groups
from controllers.finalizer.tally import Tally
from metrics.finalizer import FinalizerMetrics
from runtime.controller import Controller, Watch
from runtime.finalizers import Strategy


def controllers(registry: CollectorRegistry, *, strategy: Strategy = "patch") -> list[Controller[Any]]:
    metrics = FinalizerMetrics(registry)
    return [
        Controller(
            "finalizer",
            RoleBasedGroup,
            partial(groups.reconcile, strategy, Tally(metrics, RoleBasedGroup)),
            when=groups.matters,
            watches=[Watch(Pod, keys=groups.deleted_owner, when=groups.pod_matters)],
            conditions=[teardown.TERMINATING],
        ),
    ]
