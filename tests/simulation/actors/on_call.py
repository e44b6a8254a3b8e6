"""The person on call, who restarts, pauses and suspends the workload with the daily commands."""

from datetime import timedelta

from tests.simulation.actors.stage import DURATIONS, INDEXES, ROLES, action, pick, theme
from tests.simulation.workload import NAME
from tests.simulation.world.cluster import GROUPS
from understudy.controllers.api import controls, labels
from understudy.runtime.testing.fake.virtual_time import EPOCH

_NEXT = ("restart", "pause", "suspend", "bad_release", "release", "drain", "autoscale")


@theme
def daily(story, chance):
    """A role that needs another makes the order of a suspension matter."""
    roles = story["workload"]["roles"]
    if "b" not in roles and chance.random() < 0.4:
        roles["b"] = {"replicas": 1, "needs": "a"}


@action(theme="daily", weight=3, then=_NEXT, role=("", "", *ROLES))
def restart(stage, role=""):
    _ask_for_restart(stage, stage.workload.plural, NAME, role and stage.role(role))


@action(theme="daily", then=_NEXT, role=ROLES, instance=INDEXES)
def restart_instance(stage, role="a", instance=0):
    for pod, *_ in pick(stage.instances(role), instance):
        given = pod.meta["labels"]
        if {labels.GROUP_NAME, labels.INSTANCE_NAME} <= given.keys():
            scope = f"{stage.role(role)}/{given[labels.INSTANCE_NAME]}"
            _ask_for_restart(stage, GROUPS, given[labels.GROUP_NAME], scope)


@action(theme="daily", weight=0.5)
def cancel_restart(stage):
    _annotate(stage, stage.workload.plural, NAME, controls.RESTART, None)


@action(theme="daily", weight=2, then=_NEXT, seconds=(*DURATIONS, 600))
def pause(stage, seconds=40):
    _switch_on(stage, controls.PAUSED, seconds)


@action(theme="daily", weight=3, then=_NEXT, seconds=DURATIONS)
def suspend(stage, seconds=40):
    _switch_on(stage, controls.SUSPENDED, seconds)


def _switch_on(stage, key, seconds):
    plural = stage.workload.plural
    _annotate(stage, plural, NAME, key, "true")
    stage.for_a_while(seconds, lambda: _annotate(stage, plural, NAME, key, None))


def _ask_for_restart(stage, plural, name, scope):
    if stored := stage.cluster.get(plural, name):
        earlier = controls.parse_restarts(stored.meta.get("annotations", {}).get(controls.RESTART, ""))
        # Two requests of one instant must differ, as the command sees to.
        now = EPOCH + timedelta(seconds=stage.cluster.now, microseconds=len(stage.cluster.trace))
        _annotate(stage, plural, name, controls.RESTART, controls.format_restarts({**earlier, scope: now}))


def _annotate(stage, plural, name, key, value):
    if stage.cluster.get(plural, name):
        stage.cluster.objects.patch(plural, name, {"metadata": {"annotations": {key: value}}})
