"""Groups that pull their new images before a rollout, on nodes that take time to pull."""

from tests.simulation.actors.owners import WHICH
from tests.simulation.actors.stage import action, theme

IMAGES = ("2", "3", "unpullable", "unpullable")


@theme
def pre_pull(story, chance):
    story["world"]["pull"] = chance.choice((1, 8, 20))
    story["workload"]["pre_pull"] = True


@action(theme="pre_pull", weight=3, roles=WHICH, image=IMAGES)
def release_image(stage, roles="a", image="2"):
    stage.workload.edit(roles, image=image)


@action(theme="pre_pull", then=("release_image",))
def delete_warmups(stage):
    for warmup in stage.cluster.list("rolebasedgroupwarmups"):
        stage.cluster.objects.delete("rolebasedgroupwarmups", warmup.key.name)
