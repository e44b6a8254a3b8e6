"""A theme in which the workload takes up, and drops again, a field that we do not serve."""

from tests.simulation.actors.stage import action, theme


@theme
def drafts(story, chance):
    story["workload"]["roles"]["a"]["drafted"] = chance.random() < 0.5


@action(theme="drafts")
def toggle_draft(stage):
    stage.workload.edit("a", drafted=not stage.workload.roles["a"].drafted)
