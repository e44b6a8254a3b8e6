"""The Events of a rollout's start and end. Each is read off a change of status, so a restart repeats none."""

from understudy.controllers.api.group_status import GroupStatus, State
from understudy.controllers.rbg.plan.report import Report


def milestone(stored: GroupStatus, report: Report) -> tuple[str, str] | None:
    """The reason and message of the Event for this change, if it calls for one."""
    new = report.fields
    before, after = _targets(stored), _targets(new)
    generation = f"generation {new.observed_generation}"
    if after.items() - before.items():
        moves = ", ".join(f"{role} to {revision}" for role, revision in after.items())
        return "RolloutStarted", f"Rolling out {generation}: {moves}"
    if after or not before or new.state == State.SUSPENDED:
        return None
    outdated = report.outdated or {}
    if held := [role for role in new.role_statuses if outdated.get(role.name, "Updating") != "Updating"]:
        counts = ", ".join(f"{role.name} {role.updated_replicas}/{role.desired_replicas}" for role in held)
        return "RolloutHeld", f"The rollout of {generation} is held, with {counts} updated"
    return "RolloutFinished", f"Rolled out {generation}: {new.ready_instances}"


def _targets(status: GroupStatus) -> dict[str, str]:
    return {role.name: role.revision for role in status.role_statuses if role.rolling}
