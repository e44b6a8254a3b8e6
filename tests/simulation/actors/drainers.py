"""Programs that empty a node through the Eviction API, as the test kit models them."""

import asyncio
from functools import partial

from tests.simulation.actors.stage import INDEXES, action
from tests.simulation.world.drainer_api import AsDrainer
from understudy.runtime.testing import drainers

REMOVALS = {
    "karpenter": lambda api, node: drainers.Karpenter(api).terminate(node),
    "cluster-autoscaler": lambda api, node: drainers.ClusterAutoscaler(api).scale_down(node),
    "eks": lambda api, node: drainers.Eks(api).upgrade(node),
    "aks": lambda api, node: drainers.Aks(api).upgrade(node),
    "gke": lambda api, node: drainers.Gke(api).upgrade(node),
}


def run(stage, drainer, seconds, then):
    """Stops the drainer after that long, if it has not finished, and calls `then`."""
    task = asyncio.create_task(drainer)
    task.add_done_callback(lambda _: task.cancelled() or task.result())
    stage.for_a_while(seconds, lambda: (task.cancel(), then()))


@action(weight=4, wants={"opted_in": [True]}, node=INDEXES, seconds=(3, 20, 60, 150))
def drain(stage, node=0, seconds=60):
    """`kubectl drain`, and an uncordon that long afterwards."""
    for name in stage.nodes(node):
        kubectl = drainers.Kubectl(AsDrainer(stage.world))
        run(stage, kubectl.drain(name), seconds, partial(stage.world.nodes.cordon, name, False))


@action(wants={"opted_in": [True]}, node=INDEXES, seconds=(20, 60, 150), by=tuple(REMOVALS))
def retire_node(stage, node=0, seconds=60, by="karpenter"):
    """A drainer empties the node and deletes it. The machine goes after that long, empty or not."""
    for name in stage.nodes(node):
        stage.world.nodes.add(gpus=4)
        run(stage, REMOVALS[by](AsDrainer(stage.world), name), seconds, partial(remove, stage, name))


def remove(stage, name):
    if name in stage.world.nodes.names():
        stage.world.nodes.remove(name)
