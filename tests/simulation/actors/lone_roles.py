"""Roles of one whose owner has set no budget."""

from tests.simulation.actors.stage import ROLES, action, theme
from tests.simulation.workload import BAD_IMAGES
from tests.simulation.world.cluster import is_true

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


@action(theme="lone_roles", then=_NEXT, role=ROLES, image=BAD_IMAGES)
def lose_stand_in(stage, role="a", image=BAD_IMAGES[0]):
    """A release, a bad one as soon as that has taken the instance, and then the loss of the extra."""
    first = {pod.meta["uid"] for pod in stage.pods(role, 0, 0)}

    def release_once_taken(tries):
        if stage.is_calm or not tries:
            return
        if first & {pod.meta["uid"] for pods in stage.instances(role) for pod in pods}:
            stage.cluster.later(1, release_once_taken, tries - 1)
        else:
            stage.workload.edit(stage.role(role), image=image)
            stage.cluster.later(20, delete_serving)

    def delete_serving():
        for pod in () if stage.is_calm else stage.pods(role, "all", 0):
            if is_true(pod, "Ready"):
                stage.cluster.registry.delete(pod, {})

    if len(stage.instances(role)) == 1:
        stage.workload.edit(stage.role(role), version=5)
        release_once_taken(40)
