"""Groups under topology constraints, among racks that are sometimes too small, or not what they seem."""

from tests.simulation.actors.owners import WHICH
from tests.simulation.actors.stage import DURATIONS, INDEXES, WORK, action, theme

PACKS = ("required", "required", "required", "preferred", "")


@theme
def topology(story, chance):
    racks = chance.choice((2, 3, 4))
    story["world"] |= {"racks": racks, "nodes": racks * 2, "gpus": chance.choice((1, 2, 2, 3, 16))}
    for role in story["workload"]["roles"].values():
        role["pack"] = chance.choice(PACKS)
    if chance.random() < 0.4:
        story["workload"]["colocated"] = chance.choice(PACKS[:-1])


@action(theme="topology", weight=3, then=WORK, node=INDEXES, seconds=DURATIONS)
def jam_node(stage, node=0, seconds=40):
    """The scheduler puts nothing there, for a reason that the operator cannot see."""
    for name in stage.nodes(node):
        stage.world.scheduler.jam(name)
        stage.for_a_while(seconds, lambda name=name: stage.world.scheduler.jam(name, jammed=False))


@action(theme="topology", roles=WHICH, to=PACKS)
def constrain(stage, roles="a", to="required"):
    stage.workload.edit(roles, pack=to)


@action(theme="topology", gpus=(1, 2, 4))
def add_node(stage, gpus=2):
    stage.world.nodes.add(gpus)
