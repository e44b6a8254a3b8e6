"""Adapters that lose their owners, as in a restore."""

from tests.simulation.actors.stage import INDEXES, action, pick, theme
from tests.simulation.world.cluster import ADAPTERS


@theme
def orphaning(story, chance):
    story["workload"]["roles"]["a"]["adapter"] = True


@action(theme="orphaning", weight=3, then=("autoscale", "release"), index=INDEXES)
def disown_adapter(stage, index=0):
    for each in pick(stage.cluster.list(ADAPTERS), index):
        stage.cluster.objects.patch(ADAPTERS, each.key.name, {"metadata": {"ownerReferences": None}})
