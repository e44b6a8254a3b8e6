"""What evicting a pod would do. The controller, the webhook and `drain-plan` all ask here."""

from enum import Enum, auto
from typing import NamedTuple

from understudy.controllers.api.core import Pod, PodDisruptionBudget
from understudy.controllers.api.surge import OPT_IN, Cause, Mode, Why, is_tied_to_node
from understudy.controllers.shared.workload_pods import is_held
from understudy.controllers.surge.strategies import strategy_of
from understudy.controllers.surge.subject import Subject


class Outcome(Enum):
    EVICT = auto()
    """The eviction passes."""
    WAIT = auto()
    """The eviction is left to a budget that is about to change."""
    SURGE = auto()
    """A replacement must be available first."""
    MOVE = auto()
    """There can be no spare, so the role's instances leave one at a time."""
    HOLD = auto()
    """The group's controller removes the pod by itself, once its instance's leader has stopped."""
    BLOCK = auto()
    """A budget refuses, and no surge will open it."""


class Assessment(NamedTuple):
    outcome: Outcome
    why: Why
    refused: bool = False
    """The pod is opted in and needs a surge, but cannot have one."""

    @property
    def needs_record(self) -> bool:
        return self.refused or self.outcome in (Outcome.SURGE, Outcome.MOVE)


_LEADER_STOPPING = Assessment(
    Outcome.HOLD,
    Why(
        Cause.LEADER_STOPPING,
        "The instance's leader is finishing its requests, and needs this pod until it has.",
    ),
)


def assess(subject: Subject) -> Assessment:
    pod, mode = subject.pod, subject.opt_in.mode
    if not pod.live or pod.status.phase == "Pending":
        return Assessment(
            Outcome.EVICT, Why(Cause.NOT_RUNNING, "No budget covers a pod that is not running.")
        )
    closed = _closed_budget(subject)
    if mode is Mode.DISABLED:
        return _without_surge(subject, closed)

    if subject.is_needed_by_leader:
        return _LEADER_STOPPING
    guarded = subject.is_guarded
    if not (closed or (pod.ready and (guarded or mode is Mode.ALWAYS))) or (subject.covered and not closed):
        return Assessment(Outcome.EVICT, _why_free(subject))
    if refusal := _refusal(subject):
        if refusal.cause is Cause.READ_WRITE_ONCE and strategy_of(subject).can_move(subject):
            return Assessment(Outcome.MOVE, refusal)
        blocked = closed or (guarded and not is_tied_to_node(pod))
        return Assessment(Outcome.BLOCK if blocked else Outcome.EVICT, refusal, refused=True)
    if closed and (subject.covered or (closed.cause is Cause.BUDGET_NOT_OBSERVED and mode is Mode.ENABLED)):
        return Assessment(Outcome.WAIT, closed)
    if subject.leader_is_stopping:
        return _LEADER_STOPPING
    if guarded:
        return Assessment(
            Outcome.SURGE, Why(Cause.WHOLE_INSTANCE, "The instance leaves once a spare one is Ready.")
        )
    always = Why(Cause.ALWAYS, f"{OPT_IN} is always, so a replacement comes first.")
    return Assessment(Outcome.SURGE, closed or always)


def _closed_budget(subject: Subject) -> Why | None:
    """Why the API server would refuse the eviction, by its own order of checks."""
    if len(subject.budgets) > 1:
        names = ", ".join(budget.metadata.name for budget in subject.budgets)
        return Why(
            Cause.SEVERAL_BUDGETS,
            f"More than one PodDisruptionBudget selects the pod ({names}), so Kubernetes refuses every "
            "eviction. Narrow or delete all but one.",
        )
    if not subject.budgets or _is_free_while_unready(subject.pod, subject.budgets[0]):
        return None
    budget = subject.budgets[0]
    name = f"PodDisruptionBudget {budget.metadata.name}"
    if budget.status.observed_generation < budget.metadata.generation and not budget.sync_failure:
        return Why(Cause.BUDGET_NOT_OBSERVED, f"Kubernetes has yet to work out the status of {name}.")
    if budget.status.disruptions_allowed < 1:
        return Why(Cause.BUDGET_EXHAUSTED, f"{name} allows no disruption.")
    if budget.status.disruptions_allowed <= subject.surplus:
        return Why(Cause.BUDGET_EXHAUSTED, f"{name} has room only while a surge or a rollout has extra pods.")
    return None


def _is_free_while_unready(pod: Pod, budget: PodDisruptionBudget) -> bool:
    always = budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
    return not pod.ready and (always or budget.status.current_healthy >= budget.status.desired_healthy > 0)


def _without_surge(subject: Subject, closed: Why | None) -> Assessment:
    if closed is None:
        return Assessment(Outcome.EVICT, _why_free(subject))
    if closed.cause is Cause.BUDGET_NOT_OBSERVED:
        return Assessment(Outcome.WAIT, closed)
    if refusal := _refusal(subject):
        return Assessment(Outcome.BLOCK, refusal)
    message = f"{closed.message} Annotate it with {OPT_IN}=enabled to start a replacement first."
    return Assessment(Outcome.BLOCK, Why(Cause.NOT_OPTED_IN, message))


def _why_free(subject: Subject) -> Why:
    if subject.covered:
        return Why(Cause.RELEASED, "The pod has been released.")
    if not subject.pod.ready:
        return Why(Cause.NOT_READY, "The pod is not Ready, and no budget holds it.")
    if not subject.budgets:
        return Why(Cause.NO_BUDGET, "No PodDisruptionBudget selects the pod.")
    return Why(Cause.BUDGET_HAS_ROOM, f"PodDisruptionBudget {subject.budgets[0].metadata.name} has room.")


def _refusal(subject: Subject) -> Why | None:
    if len(subject.budgets) > 1:
        return _closed_budget(subject)
    if is_held(subject.pod):  # What is left to find out is in its replacement's progress.
        return None
    return strategy_of(subject).refusal(subject) or _budget_refusal(subject) or _volume_refusal(subject)


def _budget_refusal(subject: Subject) -> Why | None:
    for budget in subject.budgets:
        name, status = f"PodDisruptionBudget {budget.metadata.name}", budget.status
        if failure := budget.sync_failure:
            return Why(
                Cause.BUDGET_NEEDS_SCALE,
                f"Kubernetes cannot work out {name}: {failure}. Use an integer minAvailable.",
            )
        size = subject.replicas * (subject.role.size if subject.role else 1)
        if status.desired_healthy > (pods := max(status.expected_pods, size)):
            return Why(
                Cause.BUDGET_UNREACHABLE,
                f"{name} wants {status.desired_healthy} healthy pods of {pods}, so a replacement cannot "
                "open it. Lower minAvailable, or add replicas.",
            )
    return None


def _volume_refusal(subject: Subject) -> Why | None:
    for claim in subject.claims:
        if not claim.is_shared:
            return Why(
                Cause.READ_WRITE_ONCE,
                f"PersistentVolumeClaim {claim.metadata.name} cannot attach to a second node. Use "
                "ReadWriteMany, ReadOnlyMany or an ephemeral volume, or let the pod go without a surge.",
            )
    return None
