"""Drainers that will not wait: a spot notice's handler, and callers that ask once or ask slowly."""

import anyio

from tests.simulation.actors.drainers import remove, run
from tests.simulation.actors.stage import INDEXES, ROLES, WORK, action, theme
from tests.simulation.checks.spot_notices import STOPS_AT
from tests.simulation.world.drainer_api import AsDrainer
from understudy.runtime.testing.drainers import OneShot, TerminationHandler


@theme
def evictors(story, chance):
    story["workload"]["opted_in"] = True
    story["world"]["webhook"] = True
    if chance.random() < 0.4:
        story["world"]["gpus"] = chance.choice((1, 2, 3))
    # Most stories are over sooner than a notice.
    story["linger"] = chance.choice((story["linger"], 130))


def _handler(stage):
    return TerminationHandler(AsDrainer(stage.world, TerminationHandler.USER))


@action(weight=2, theme="evictors", then=WORK, node=INDEXES, taints=(False, True), room=(0, 4))
def spot_notice(stage, node=0, taints=False, room=0):
    """The machine stops two minutes later, or when the story ends. `room` is the GPUs of a new one."""
    for name in stage.nodes(node):
        if STOPS_AT not in stage.cluster.get("nodes", name).meta.get("annotations", ()):
            stops_at = {"annotations": {STOPS_AT: str(stage.cluster.now + 120)}}
            stage.cluster.objects.patch("nodes", name, {"metadata": stops_at})
            stage.world.nodes.add(room)
            run(
                stage,
                _handler(stage).interrupt(name, taints=taints),
                121,
                lambda name=name: remove(stage, name),
            )


@action(theme="evictors", node=INDEXES, taints=(False, True), seconds=(20, 150))
def rebalance_notice(stage, node=0, taints=False, seconds=20):
    def withdraw(name):
        stage.world.nodes.cordon(name, False)
        stage.world.nodes.taint(name, "aws-node-termination-handler/rebalance-recommendation")

    for name in stage.nodes(node):
        notice = _handler(stage).recommend_rebalance(name, taints=taints)
        run(stage, notice, seconds, lambda name=name: withdraw(name))


@action(
    weight=2,
    theme="evictors",
    then=WORK,
    role=ROLES,
    instance=(*INDEXES, "all"),
    pod=range(3),
    times=(1, 1, 4),
)
def ask_for_pod(stage, role="a", instance=0, pod=0, times=1):
    """Once, as the descheduler does, or every 30 s, as Argo Rollouts does. No node is marked."""

    async def ask(pods):
        caller = OneShot(AsDrainer(stage.world))
        for _ in range(times):
            pods = [each for each in pods if not await caller.evict(each.body)]
            await anyio.sleep(30)

    run(stage, ask(stage.pods(role, instance, pod)), 30 * times + 1, lambda: None)
