"""Every controller that `understudy run` can host, under the name that `--controllers` takes."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from prometheus_client import CollectorRegistry

from understudy.controllers.adapter import controller as adapter
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.finalizer import controller as finalizer
from understudy.controllers.groupset import controller as groupset
from understudy.controllers.rbg import controller as rbg
from understudy.controllers.rbg.objects.gang import COSCHEDULING
from understudy.controllers.rbg.objects.ports import DEFAULT_RANGE
from understudy.controllers.surge import controller as surge
from understudy.controllers.surge.settings import Settings as SurgeSettings
from understudy.controllers.warmup import controller as warmup
from understudy.runtime.controller import Controller
from understudy.runtime.finalizers import Strategy


@dataclass(frozen=True)
class Options:
    finalizer_strategy: Strategy = "patch"
    scheduler_name: str = COSCHEDULING.name
    ports: range = DEFAULT_RANGE
    role_metrics: bool = True
    surge: SurgeSettings = field(default_factory=SurgeSettings)


_CATALOG: dict[str, Callable[[CollectorRegistry, Options], list[Controller[Any]]]] = {
    "rbg": lambda registry, options: rbg.controllers(
        registry,
        scheduler_name=options.scheduler_name,
        ports=options.ports,
        role_metrics=options.role_metrics,
    ),
    "surge": lambda registry, options: surge.controllers(registry, options.surge),
    "finalizer": lambda registry, options: finalizer.controllers(
        registry, strategy=options.finalizer_strategy
    ),
    "adapter": lambda registry, options: adapter.controllers(registry),
    "groupset": lambda registry, options: groupset.controllers(registry),
    "warmup": lambda registry, options: warmup.controllers(registry),
}
NAMES = tuple(_CATALOG)


def build(
    registry: CollectorRegistry, options: Options = Options(), names: Collection[str] = NAMES
) -> list[Controller[Any]]:
    return [controller for name in NAMES if name in names for controller in _CATALOG[name](registry, options)]


def surge_only(registry: CollectorRegistry, options: Options = Options()) -> list[Controller[Any]]:
    """What surges need, and nothing that writes to a group, which may be another operator's."""
    controllers = build(registry, options, ("surge", "finalizer"))
    return [controller for controller in controllers if controller.kind is not RoleBasedGroup]
