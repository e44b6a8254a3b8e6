"""A theme in which a set rolls with a surge, a partition or `Recreate`, and is resized meanwhile."""

from tests.simulation.actors.owners import BAD_RELEASES, RELEASES, resize_set
from tests.simulation.actors.stage import action, pick, theme
from tests.simulation.workload import NAME
from tests.simulation.world.cluster import GROUPS

STRATEGIES = tuple(
    {"type": type, **rest}
    for type in ("InPlaceUpdate", "Recreate")
    for rest in (
        {"maxSurge": "100%", "maxUnavailable": 0},
        {"maxSurge": 1, "maxUnavailable": 0},
        {"maxSurge": 1, "maxUnavailable": 1},
        {"maxSurge": 1, "maxUnavailable": 0, "partition": 1},
        {"partition": 1},
        {"partition": "50%"},
    )
)


@theme
def set_rollouts(story, chance):
    workload = story["workload"]
    workload.pop("policy", None)
    workload |= {"groups": chance.choice((1, 2, 2, 3)), "strategy": chance.choice(STRATEGIES)}
    workload["roles"] = {
        name: role | {"adapter": False} for name, role in workload["roles"].items() if name != "c"
    }
    for role in workload["roles"].values():
        role["replicas"] = min(2, role.get("replicas", 2))
    release = chance.choice(BAD_RELEASES if chance.random() < 0.35 else RELEASES)
    story["steps"].insert(
        0, {"do": "release", "to": release, "then_wait": chance.choice((0.1, 3, 8, 20, 45))}
    )


@action(theme="set_rollouts", weight=2, to=(0, 1, 2, 3, 4))
def autoscale_set(stage, to=3):
    resize_set(stage, to)


@action(theme="set_rollouts", to=(*STRATEGIES, {}))
def change_set_strategy(stage, to=STRATEGIES[0]):
    stage.workload.strategy = to
    stage.workload.apply()


@action(theme="set_rollouts", group=range(4))
def lose_group(stage, group=0):
    for each in pick(
        [each for each in stage.cluster.list(GROUPS, "default") if each.key.name != NAME], group
    ):
        stage.cluster.objects.delete(GROUPS, each.key.name)
