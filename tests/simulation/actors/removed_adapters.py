"""Owners who take a role's adapter away, and give it back."""

from tests.simulation.actors import autoscaler
from tests.simulation.actors.stage import action, theme


@theme
def adapter_removal(story, chance):
    story["workload"]["roles"]["a"]["adapter"] = True
    opening = {"do": "scale_for_the_last_time", "to": chance.choice((0, 1, 3, 4, 5))}
    story["steps"].insert(0, opening | {"then_wait": chance.choice((0, 0.1, 3, 45))})
    story["steps"].insert(chance.randint(1, 2), {"do": "drop_adapter", "then_wait": chance.choice((0, 20))})


@action(theme="adapter_removal", weight=1, then=("drop_adapter",), to=(0, 1, 3, 4, 5))
def scale_for_the_last_time(stage, to=4):
    autoscaler.autoscale(stage, to=to)


@action(theme="adapter_removal", weight=2, then=("release", "enable_adapter"), by=(0, 0, 0, 1))
def drop_adapter(stage, by=0):
    stage.workload.edit("a", adapter=False, replicas=stage.workload.roles["a"].replicas + by)


@action(theme="adapter_removal", weight=1, then=("scale_for_the_last_time",))
def enable_adapter(stage):
    stage.workload.edit("a", adapter=True)
