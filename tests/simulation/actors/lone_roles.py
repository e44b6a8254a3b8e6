"""Roles of one whose owner has set no budget."""

from tests.simulation.actors.stage import ROLES, action, theme

_NEXT = ("release", "bad_release", "restart", "undo", "resize", "drain")


@theme
def lone_roles(story, chance):
    for role in story["workload"]["roles"].values():
        role |= {"unavailable": None, "surge": None}
        if chance.random() < 0.8:
            role["replicas"] = 1


@action(theme="lone_roles", then=_NEXT, role=ROLES)
def shrink_to_one(stage, role="a"):
    stage.workload.edit(stage.role(role), replicas=1, unavailable=None, surge=None)
