"""Themes in which resizing is more than a count: excluded ordinals, and canaries under an autoscaler."""

from tests.simulation.actors import autoscaler
from tests.simulation.actors.owners import BAD_RELEASES, RELEASES
from tests.simulation.actors.stage import action, theme

EXCLUDED = ("0", "1", "1", "0,2", "1-2", "0-3", "1,3,30-2000000000", "")


@theme
def exclusions(story, chance):
    role = story["workload"]["roles"]["a"]
    role |= {"stateless": False, "replicas": max(role.get("replicas", 2), chance.choice((2, 3, 4)))}
    if chance.random() < 0.6:
        role["excluded"] = chance.choice(EXCLUDED[:-2])


@action(
    theme="exclusions",
    weight=3,
    then=("exclude", "autoscale", "release"),
    ordinals=EXCLUDED,
    by=(-2, -1, -1, 0, 1, 2),
)
def exclude(stage, ordinals="1", by=-1):
    replicas = min(5, max(0, stage.workload.roles["a"].replicas + by))
    stage.workload.edit("a", excluded=ordinals, replicas=replicas)


@theme
def canary(story, chance):
    story["workload"]["roles"]["a"] |= {"adapter": True, "replicas": chance.choice((2, 3, 4))}
    release = chance.choice(BAD_RELEASES if chance.random() < 0.2 else RELEASES[:7])
    opening = {"do": "start_canary", "size": chance.choice((0, 1, 1, 1, 2)), "to": release}
    story["steps"].insert(0, opening | {"then_wait": chance.choice((0.1, 3, 20, 45, 90))})


@action(theme="canary", weight=0.3, then=("swing",), size=(1, 2), to=RELEASES[:7])
def start_canary(stage, size=1, to=RELEASES[1]):
    stage.workload.edit("a", **to, partition=max(1, stage.workload.roles["a"].replicas - size))


@action(theme="canary", weight=3, then=("swing",), to=(0, 1, 2, 2, 3, 5, 6))
def swing(stage, to=6):
    autoscaler.autoscale(stage, to=to)
