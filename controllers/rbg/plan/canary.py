"""Keeps a canary at its size while an autoscaler resizes its role.

A partition counts the instances that stay old, so every instance that an autoscaler added would join the
canary, and the first that it removed would end it. It is therefore read against the size that the role had
when the canary began, or when the partition was last edited.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec.structs import replace

from understudy.controllers.api.group import Role
from understudy.controllers.api.group_status import Canary, RoleStatus
from understudy.controllers.api.ordinals import Ordinals
from understudy.controllers.api.policy import PolicyRule, rules_in_force
from understudy.controllers.rbg.plan import matching
from understudy.controllers.rbg.plan.model import Inputs
from understudy.controllers.rbg.template.matching import Matches
from understudy.controllers.shared.availability import Budget, budget_of


def budgets_of(
    inputs: Inputs, replicas: Mapping[str, int], previous: Mapping[str, RoleStatus], matches: Matches
) -> tuple[dict[str, Budget], dict[str, Canary]]:
    """Every role's budget with the partition in force, and the canaries of those that are autoscaled."""
    rules, roles = rules_in_force(inputs.policy), {role.name: role for role in inputs.group.spec.roles}
    peers = {name: [roles[each] for each in names] for names in matches for name in names}
    begun = {
        name: canary
        for name, role in roles.items()
        if (canary := _begin(inputs, role, peers.get(name, [role]), previous[name], replicas[name]))
    }
    read_at = {**replicas, **{name: canary.replicas for name, canary in begun.items()}}
    budgets = {name: budget_of(role, read_at[name], rules) for name, role in roles.items()}
    for names in matches:
        matching.share_partition(names, budgets, previous, inputs)

    canaries = {}
    for name, canary in begun.items():
        read, present = budgets[name], budget_of(roles[name], replicas[name], rules)
        if not read.partition and not _goes_on(previous[name].canary, canary.partitions):
            budgets[name] = present._replace(partition=0)
            continue
        size = read.replicas - read.partition
        # A matched canary needs every role, so a role of one gets a second instance.
        total = max(2, present.replicas) if name in peers and size and present.replicas else present.replicas
        # With no old instance left, the release would count as rolled out.
        size = max(0, min(size, total - 1))
        budgets[name] = present._replace(replicas=total, partition=total - size)
        canaries[name] = _with_ordinals(inputs, roles[name], canary, previous[name], total, size)
    return budgets, canaries


def _begin(
    inputs: Inputs, role: Role, peers: Sequence[Role], previous: RoleStatus, size: int
) -> Canary | None:
    declared = list(_partitions(peers, rules_in_force(inputs.policy)))
    if not (held := set(declared) - {0, "0%"}) or not _is_autoscaled(inputs, role):
        return None
    found, revision = inputs.instances.of(role.name), inputs.accepted.resolved.blueprints[role.name].revision
    has_old = previous.stable_revision not in ("", revision) or len(found.on(revision)) < len(found.everyone)
    is_going_back = previous.canary and (previous.progress or previous.revision != revision)
    if not (has_old or is_going_back):
        return None
    partitions, earlier = ",".join(map(str, declared)), previous.canary
    if earlier and _goes_on(earlier, partitions) and any(isinstance(each, int) for each in held):
        return Canary(partitions, earlier.replicas)
    return Canary(partitions, size) if size else None


def _goes_on(earlier: Canary | None, partitions: str) -> bool:
    return earlier is not None and earlier.partitions == partitions


def _partitions(roles: Sequence[Role], rules: Sequence[PolicyRule]) -> Iterator[int | str]:
    yield from (role.rolling_update.partition for role in roles)
    for rule in rules:
        update = rule.strategy.rolling_update
        if update and update.partition is not None and any(role.name in rule.roles for role in roles):
            yield update.partition


def _is_autoscaled(inputs: Inputs, role: Role) -> bool:
    """Or it keeps an autoscaler's size, which its partition was not written for either."""
    return role.scaling_adapter.enable or role.name in inputs.accepted.overrides


def _with_ordinals(
    inputs: Inputs, role: Role, canary: Canary, previous: RoleStatus, total: int, size: int
) -> Canary:
    """Those that have left the stable revision come first, so that resizing updates as few as it can."""
    if not role.stateful:
        return canary
    own = inputs.accepted.numberings[role.name].first(total)
    earlier: Collection[int] = set(previous.canary.members) if previous.canary else ()
    is_same_size = previous.desired_replicas == inputs.accepted.replicas[role.name]
    if previous.canary and is_same_size and len(earlier) == size and all(map(own.__contains__, earlier)):
        return replace(canary, ordinals=previous.canary.ordinals)
    running = inputs.instances.of(role.name).by_ordinal
    revision, stable = inputs.accepted.resolved.blueprints[role.name].revision, previous.stable_revision

    def has_moved(ordinal: int) -> bool:
        if (instance := running.get(ordinal)) is None or not instance.live:
            return ordinal in earlier
        return instance.revision != stable if stable else instance.revision == revision

    chosen = sorted(own, key=lambda each: (has_moved(each), each in earlier, each), reverse=True)[:size]
    return replace(canary, ordinals=str(Ordinals.of((each, each + 1) for each in chosen)))
