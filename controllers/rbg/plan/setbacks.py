"""Takes back what was sent to a domain and did not get all its nodes there, so that it tries another.

The model of room can be wrong: someone else's pod may come first, or a rule that it does not know may apply.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from understudy.controllers.api.core import PODS_BY_NODE, Pod
from understudy.controllers.api.topology import PACKING, PLANNED_NODE, Colocation, packing_of
from understudy.controllers.rbg.objects.domains import is_waiting
from understudy.controllers.rbg.plan.instances import Instance
from understudy.controllers.rbg.plan.model import Attempts, Inputs, Plan
from understudy.controllers.rbg.plan.progress import why_unready
from understudy.controllers.rbg.plan.role import QUIET_SECONDS, RolePlan
from understudy.controllers.rbg.plan.seekers import attempts_key, must_start_whole, roles_under, rule_key
from understudy.controllers.shared import retirement
from understudy.controllers.shared.stalls import Stall
from understudy.runtime.timing.pacing import backoff

PATIENCE = 15.0
"""Seconds for which a pod may find no node. The scheduler waits up to 10 between two tries."""
_FIRST_REST, _LONGEST_REST = 2.0, 300.0
_LOOK_AGAIN = 5.0
_MOST_REMEMBERED = 256


class Setback(NamedTuple):
    cause: str
    attempts: Attempts


def find(inputs: Inputs, plan: Plan, roles: Collection[RolePlan]) -> dict[Instance, Setback]:
    earlier = inputs.memory.attempts
    plan.attempts = {
        key: each._replace(unplaced_since=0.0)
        for key, each in earlier.items()
        if each.retry_at > inputs.now - QUIET_SECONDS
    }
    packed = [role for role in roles if _is_packed(role)]
    if not packed:
        return {}
    found = {instance: setback for role in packed for instance, setback in _unplaced(role, earlier)}
    for rule, names in reversed(roles_under(inputs).items()):
        if rule.rule and rule.pack.required:
            found |= _half_started(inputs, plan, rule, names, [each for each in packed if each.name in names])
    return found


def give_back(role: RolePlan, setbacks: Mapping[Instance, Setback]) -> None:
    """It is no failure of the instance, so it adds nothing to its restart count."""
    for instance in role.needs_attention if setbacks else ():
        if (setback := setbacks.get(instance)) and instance not in role.ledger.handled:
            role.plan.attempts[attempts_key(instance)] = setback.attempts
            role.plan.records[instance.name] = replace(
                role.record_of(instance.name),
                incarnation=instance.incarnation + 1,
                revision="" if instance.spare_for else instance.revision or role.revision,
            )
            role.retire(instance)
            message = f"{instance.name} gives up its nodes and will try elsewhere, since {setback.cause}"
            role.plan.warnings.append(Stall("PlacementFailed", message))


def _is_packed(role: RolePlan) -> bool:
    """A rollout that takes the constraint away leaves it on the old instances."""
    samples = (next(iter(instances)).pods[0] for instances in role.index.by_revision.values())
    return bool(role.blueprint.packing) or any(PACKING in pod.metadata.annotations for pod in samples)


def _unplaced(role: RolePlan, earlier: Mapping[str, Attempts]) -> Iterator[tuple[Instance, Setback]]:
    for instance in role.needs_attention:
        if instance.scheduled or instance in role.ledger.handled:
            continue
        sent = [pod for pod in instance.live.values() if pod.unschedulable and _was_sent(pod)]
        if not sent or not (packing := packing_of(sent[0].metadata.annotations)).required:
            continue
        # Neither the scheduler's first verdict on a pod that has waited, nor a neighbour's exit, wakes us.
        role.wait_until(role.now + _LOOK_AGAIN)
        refused = [pod for pod in sent if not is_waiting(pod)]
        if not refused or any(_room_is_coming(role, pod) for pod in instance.live.values()):
            continue
        key = attempts_key(instance)
        attempts = role.plan.attempts.get(key, Attempts())
        since = earlier.get(key, attempts).unplaced_since or role.now
        role.plan.attempts[key] = attempts._replace(unplaced_since=since)
        if role.wait_until(since + PATIENCE):
            domain = refused[0].spec.node_selector.get(packing.instance.required, "")
            cause = f"pod {refused[0].metadata.name} {why_unready(refused[0])}"
            yield instance, Setback(cause, _after_failure(attempts, domain, role.now))


def _was_sent(pod: Pod) -> bool:
    return PLANNED_NODE in pod.metadata.annotations


def _room_is_coming(role: RolePlan, pod: Pod) -> bool:
    """Whether a pod is still terminating on the node that was meant for this one."""
    there = role.inputs.cache.find(PODS_BY_NODE, pod.metadata.annotations.get(PLANNED_NODE, ""))
    return any(each.deleting and not retirement.is_stuck(each, role.now) for each in there)


def _half_started(
    inputs: Inputs, plan: Plan, rule: Colocation, names: set[str], roles: Collection[RolePlan]
) -> dict[Instance, Setback]:
    """All of a rule's instances, if they have never served and their domain turns out not to hold them."""
    key = rule.pack.required
    placed: dict[Instance, str] = {}
    waiting: list[Instance] = []
    for role in roles:
        instances = [each for each in role.needs_attention if each not in role.ledger.handled]
        homes = {
            instance: pod.spec.node_selector.get(key, "")
            for instance in instances
            for pod in instance.live.values()
            if _was_sent(pod) and rule in packing_of(pod.metadata.annotations).shared
        }
        placed |= homes
        if len(homes) < role.budget.replicas:
            waiting += (
                e for e in instances if any(p.awaits_domain and is_waiting(p) for p in e.live.values())
            )
    if not placed or not waiting or not must_start_whole(inputs, names):
        return {}
    first = min(waiting, key=lambda each: (each.created, each.name))
    if inputs.now < first.created + PATIENCE:
        return {}
    home = next(iter(placed.values()))
    attempts = _after_failure(plan.attempts.get(rule_key(rule), Attempts()), home, inputs.now)
    plan.attempts[rule_key(rule)] = attempts
    # They all try again at the same moment, or the first would choose a domain alone.
    together = attempts._replace(tried=())
    plan.attempts |= {attempts_key(each): together for each in waiting}
    return dict.fromkeys(placed, Setback(f"{first.name} finds no room beside it in {key}={home}", together))


def _after_failure(attempts: Attempts, domain: str, now: float) -> Attempts:
    failures = attempts.failures + 1
    tried = (*(each for each in attempts.tried if each != domain), domain)[-_MOST_REMEMBERED:]
    return Attempts(failures, now + backoff(failures, first=_FIRST_REST, longest=_LONGEST_REST), tried)
