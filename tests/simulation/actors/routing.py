"""Roles that have readiness probes and no update type, some of them beside a router that ignores gates."""

from tests.simulation.actors.owners import WHICH
from tests.simulation.actors.stage import action, theme


@theme
def routing(story, chance):
    roles = story["workload"]["roles"]
    for role in roles.values():
        role["probed"] = True
        if chance.random() < 0.8:
            role["update"] = ""
    if chance.random() < 0.5:
        roles[max(roles)]["routes"] = True


@action(theme="routing", roles=WHICH, image=("2", "3", "never-ready"))
def change_image(stage, roles="a", image="2"):
    stage.workload.edit(roles, image=image)
