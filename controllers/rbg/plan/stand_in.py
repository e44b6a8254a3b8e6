"""A stateful role of one whose own ordinal has an untried revision keeps the extra that served in its place.

Only a role that had such a stand-in gets another. One that went down to be updated may have no room for it.
"""

from understudy.controllers.rbg.plan.role import RolePlan
from understudy.controllers.rbg.plan.trial import RevisionTrial


def revision_of_stand_in(role: RolePlan, trial: RevisionTrial) -> str:
    """Empty if the role needs none. Whether its budget allows one is for the caller to check."""
    is_untried = trial.under_way and role.revision not in trial.served
    if not (is_untried and role.stateful and role.budget.replicas == 1) or role.blueprint.matched_roles:
        return ""
    beyond = role.index.beyond(role.own)
    if any(e.can_serve or e.revision in trial.served for e in role.index.everyone.difference(beyond)):
        return ""
    gone = (each for each in role.inputs.instances.departed.values() if each.role == role.name)
    had = {
        each.revision
        for each in (*beyond, *gone)
        # A spare that found no node has stood in for nothing.
        if each.ordinal not in role.own and (not each.spare_for or all(p.spec.node_name for p in each.pods))
    }
    had.update(record.revision for record in role.records() if not role.owns_name(record.name))
    if role.previous.ready_replicas and not role.previous.trial:
        had = had.intersection(trial.served) or {trial.fallback}  # it was lost while no operator ran
    return next((each for each in trial.served if each in had and role.blueprint_of(each)), "")
