"""Plans the takeover of one group: its revisions, its pods, and the objects around them. No I/O."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial

import msgspec
from msgspec.structs import replace

from understudy.adoption import origins, upstream
from understudy.adoption.origins import Origins
from understudy.adoption.steps import Step, Verb
from understudy.adoption.survey import POD_GROUPS, Survey
from understudy.adoption.upstream import RoleInstance, RoleInstanceSet
from understudy.controllers.api import labels, names
from understudy.controllers.api.adapter import ADAPTERS_BY_GROUP, ScalingAdapter, claimants, replicas_in_force
from understudy.controllers.api.core import ConfigMap, ControllerRevision, Pod, Service
from understudy.controllers.api.group import Role, RoleBasedGroup
from understudy.controllers.api.groupset import RoleBasedGroupSet
from understudy.controllers.api.podgroup import VolcanoPodGroup
from understudy.controllers.api.policy import CoordinatedPolicy, rules_in_force
from understudy.controllers.api.profile import EngineRuntimeProfile
from understudy.controllers.rbg.objects import ports
from understudy.controllers.rbg.objects.pods import PodMaker, PodOrder, Ports
from understudy.controllers.rbg.plan import marks, restarts
from understudy.controllers.rbg.plan.revisions import revision_object
from understudy.controllers.rbg.problems import Invalid
from understudy.controllers.rbg.spec.resolution import Resolved, resolve
from understudy.controllers.rbg.template.blueprint import Blueprint
from understudy.controllers.rbg.template.profiles import Profiles
from understudy.controllers.shared.availability import budget_of
from understudy.runtime.cache.store import Index, T
from understudy.runtime.objects import Json, Key, Object
from understudy.runtime.work.children import WRITTEN_KEYS

CONVERTED = labels.OWN_PREFIX + "adopted"
"""Annotation: tells the revisions that a takeover has made from upstream's."""

_OUR_LABELS = (labels.PREFIX, labels.OWN_PREFIX, labels.REVISION, labels.STATEFUL_POD_NAME)


@dataclass
class GroupMove:
    group: RoleBasedGroup
    kept_pods: int = 0
    notes: list[str] = field(default_factory=list)
    """What will differ."""
    obstacles: list[str] = field(default_factory=list)
    earlier_revisions: list[Step] = field(default_factory=list)
    present_revision: list[Step] = field(default_factory=list)
    patches: list[Step] = field(default_factory=list)
    leftovers: list[ControllerRevision] = field(default_factory=list)
    """Upstream's revisions."""


def plan_group(found: Survey, group: RoleBasedGroup) -> GroupMove:
    move = GroupMove(group)
    if group.deleting:
        move.obstacles.append("it is being deleted; let that finish under upstream's controller")
        return move
    try:
        _Planner(found, move).plan()
    except Invalid as error:
        has_pods = found.cache.owned(RoleInstanceSet, group)
        (move.obstacles if has_pods else move.notes).extend(f"it would stall at {e}" for e in error.problems)
    return move


@cache
def _by_owner(kind: type[T]) -> Index[T]:
    """Upstream's Services and adapters have an owner, but no controller."""
    return Index(kind, lambda obj: [each.uid for each in obj.metadata.owner_references])


def _named_group(pod: Pod) -> list[Key]:
    is_upstreams = pod.controller and pod.controller.kind == RoleInstance.resource.kind
    return [Key(pod.key.namespace, pod.metadata.labels.get(labels.GROUP_NAME, ""))] if is_upstreams else []


_UPSTREAMS_PODS = Index(Pod, _named_group)


class _Planner:
    def __init__(self, found: Survey, move: GroupMove) -> None:
        self._found, self._cache, self._move, self._group = found, found.cache, move, move.group
        self._profiles: Profiles = {e.metadata.name: e.spec for e in found.cache.list(EngineRuntimeProfile)}
        self._sets = found.cache.owned(RoleInstanceSet, move.group)
        self._instances = [
            (each, role) for role in self._sets for each in found.cache.owned(RoleInstance, role)
        ]
        self._owners = [move.group, *self._sets, *(each for each, _ in self._instances)]
        self._owner_uids = {each.metadata.uid for each in self._owners}
        self._revisions: dict[str, dict[str, set[str]]] = {}
        """Those of the pods, by role and instance."""

    def plan(self) -> None:
        group, move = self._group, self._move
        revisions = sorted(self._dependants(ControllerRevision), key=lambda each: each.revision)
        converted = [each for each in revisions if CONVERTED in each.metadata.annotations]
        move.leftovers += (each for each in revisions if CONVERTED not in each.metadata.annotations)
        left = [role for role in group.spec.roles if origins.is_deprecated(role)]
        move.notes += map(self._about_deprecated, left)
        move.kept_pods = len(self._cache.owned(Pod, group))
        if spec := origins.servable(self._in_step_with_set().spec):
            history = [each.data for each in move.leftovers if not self._is_upstreams(each)]
            known = Origins(self._cache, replace(group, spec=spec), self._profiles, history)
            self._plan_pods(known)
            self._plan_leaving_pods()
            self._plan_revisions(known, converted)
            for role in spec.roles:
                move.notes += self._about_role(role, known.present.blueprints[role.name])
            gone = self._revisions.keys() - known.present.blueprints.keys()
            move.notes += (f"role {role} is not in the spec, so its pods will go" for role in sorted(gone))
            move.notes += map(str, known.present.warnings)
        elif self._instances:
            move.obstacles.append("a role is changing its workload type; let that finish")
        self._plan_surroundings(has_deprecated=bool(left))

    def _dependants(self, kind: type[T]) -> list[T]:
        found = (
            each for owner in self._owners for each in self._cache.find(_by_owner(kind), owner.metadata.uid)
        )
        return list({each.key: each for each in found}.values())

    def _in_step_with_set(self) -> RoleBasedGroup:
        """Upstream's copy of a set's template can lack a `tty: false`, whose return would roll it."""
        group, owner = self._group, self._group.controller
        groupset = owner and self._cache.get(RoleBasedGroupSet, Key(group.metadata.namespace, owner.name))
        if not groupset or (wanted := replace(group, spec=groupset.spec.group_template.spec)) == group:
            return group
        try:
            now, then = (resolve(each, self._profiles).blueprints for each in (group, wanted))
        except Invalid:
            return group
        if not origins.is_same(now, then):
            self._move.notes.append("its set has a newer template, and will roll it out")
            return group
        if all(now[role].revision == then[role].revision for role in now):
            return group
        template = self._found.document(groupset)["spec"]["groupTemplate"]["spec"]
        self._move.patches.append(Step(Verb.REPLACE, group, {"/spec": template}))
        return wanted

    def _plan_revisions(self, known: Origins, converted: list[ControllerRevision]) -> None:
        def create(resolved: Resolved, number: int) -> Step:
            made = revision_object(self._group, resolved, number)
            made = replace(made, metadata=replace(made.metadata, annotations={CONVERTED: "true"}))
            return Step(Verb.CREATE, made, msgspec.to_builtins(made, builtin_types=(msgspec.Raw,)))

        # It is written last, so an earlier run that wrote it saw every pod still with upstream.
        if all(
            each.metadata.labels.get(labels.GROUP_REVISION) != known.present.revision for each in converted
        ):
            earlier = known.earlier
            self._move.earlier_revisions += (create(each, n) for n, each in enumerate(earlier, 1))
            self._move.present_revision.append(create(known.present, len(earlier) + 1))

    def _plan_pods(self, known: Origins) -> None:
        move, maker_for = self._move, cache(partial(PodMaker, self._group))
        relabelled, broken, outside = [], [], False
        for instance, role in self._instances:
            name = instance.metadata.name
            pods = self._cache.find(_by_owner(Pod), instance.metadata.uid)
            for pod in pods:
                try:
                    blueprint = known.of(pod, instance, role)
                    given = _our_metadata(maker_for(blueprint), blueprint, pod, instance)
                except origins.Unknown as why:
                    remedy = "start upstream's controller, and stop it once that has passed"
                    move.obstacles.append(f"pod {pod.metadata.name} {why}; {remedy}")
                    continue
                move.patches.append(self._take(pod, given))
                move.kept_pods += 1
                self._revisions.setdefault(blueprint.role, {}).setdefault(name, set()).add(blueprint.revision)
                index = labels.INSTANCE_INDEX
                relabelled += [name] * (given["labels"].get(index) != pod.metadata.labels.get(index))
                broken += [name] * (not pod.live or len(pods) < len(blueprint.slots))
                numbers = ports.recorded(given["annotations"]).values()
                outside |= any(number not in ports.DEFAULT_RANGE for number in numbers)
        if relabelled:
            move.notes.append(
                f"{_listed(relabelled)} had a wrong or no ordinal label; "
                "RBG_ROLE_INDEX follows the mended one when a container next starts"
            )
        if broken and not self._cache.owned(Pod, self._group):
            move.notes.append(f"{_listed(broken)} lacks a pod, and will be mended by its restart policy")
        if outside:
            move.notes.append(
                "its ports stay, but new instances get theirs from the operator's --start-port, by default "
                f"{ports.DEFAULT_RANGE.start}"
            )

    def _plan_leaving_pods(self) -> None:
        """Those whose instance upstream has deleted. One that a dead node holds needs a stand-in."""
        for pod in self._cache.find(_UPSTREAMS_PODS, self._group.key):
            owners = pod.metadata.owner_references
            if pod.deleting and self._owner_uids.isdisjoint(each.uid for each in owners):
                others = [each for each in owners if not each.controller]
                body = {"metadata": {"ownerReferences": [*others, self._group.as_owner()]}}
                self._move.patches.append(Step(Verb.MERGE, pod, body))

    def _plan_surroundings(self, *, has_deprecated: bool) -> None:
        namespace, name = self._group.key
        for service in self._dependants(Service):
            role = self._group.spec.role(service.metadata.labels.get(labels.ROLE_NAME, ""))
            if self._is_upstreams(service):
                self._move.obstacles += _lost_from_service(name, role, service) if role else ()
                self._move.patches.append(self._take(service, {}))
        given: Json = {"labels": names.group_labels(namespace, name)}
        for obj in (each for kind in (ConfigMap, *POD_GROUPS) for each in self._dependants(kind)):
            if isinstance(obj, VolcanoPodGroup):
                self._move.notes.append("its gang needs the operator to run with --scheduler-name=volcano")
            if obj.key == self._group.key and labels.GROUP_UID not in obj.metadata.labels:
                # As a key of ours, the note goes with the group's first write to the file.
                note = {labels.KEPT_FILE: "true", WRITTEN_KEYS: f"a:{labels.KEPT_FILE}"}
                kept = note if has_deprecated and isinstance(obj, ConfigMap) else {}
                self._move.patches.append(self._take(obj, given | {"annotations": kept}))
            elif self._is_upstreams(obj):
                self._move.patches.append(self._take(obj, {}))
        adapters = self._dependants(ScalingAdapter)
        self._move.patches += (self._take(each, {}) for each in adapters if not each.generated)

    def _is_upstreams(self, obj: Object) -> bool:
        """Whether it would be collected with upstream's own kinds."""
        uids = {each.uid for each in obj.metadata.owner_references}
        return not uids.isdisjoint(self._owner_uids - {self._group.metadata.uid})

    def _take(self, obj: Object, metadata: Json) -> Step:
        others = [each for each in obj.metadata.owner_references if each.uid not in self._owner_uids]
        if holder := next((each for each in others if each.controller), None):
            self._move.obstacles.append(
                f"{obj.resource.kind} {obj.metadata.name} is controlled by {holder.kind} {holder.name}; "
                "remove that owner reference"
            )
        return Step(
            Verb.MERGE, obj, {"metadata": metadata | {"ownerReferences": [*others, self._group.as_owner()]}}
        )

    def _about_deprecated(self, role: Role) -> str:
        kind = role.annotations[labels.WORKLOAD_TYPE].rpartition("/")[2]
        return (
            f"role {role.name} is left running under its {kind}, which follows neither the spec nor an "
            "adapter; until it is converted the group is Stalled: its other roles heal, but take no edit"
        )

    def _about_role(self, role: Role, blueprint: Blueprint) -> Iterator[str]:
        group, found = self._group, self._revisions.get(role.name, {})
        adapters = self._cache.find(ADAPTERS_BY_GROUP, group.key)
        replicas = replicas_in_force(group, role, adapters)
        deciding = next(iter(claimants(group, role, adapters)), None)
        if deciding and deciding not in self._dependants(ScalingAdapter) and replicas != role.replicas:
            self._move.obstacles.append(
                f"adapter {deciding.metadata.name}, which upstream ignores, would scale role {role.name} "
                f"from {role.replicas} to {replicas}; delete it, or set its replicas to {role.replicas}"
            )
        budget = budget_of(role, replicas, rules_in_force(self._cache.get(CoordinatedPolicy, group.key)))
        old = [name for name, revisions in found.items() if revisions != {blueprint.revision}]
        if len(found) > replicas + (budget.max_surge if old else 0):
            yield f"role {role.name} has {len(found)} instances, and will scale in to {replicas}"
        if role.stateful:
            held = sum(0 <= names.ordinal_of(name) < budget.partition for name in old)
        else:
            held = min(len(old), budget.partition)
        fate = "the rollout stays paused" if role.rolling_update.paused else "the rollout goes on"
        for why, count in Counter({"the partition holds": held, fate: len(old) - held}).items():
            if count:
                yield f"role {role.name}: {count} of {len(found)} instances are on an earlier template; {why}"


def _our_metadata(maker: PodMaker, blueprint: Blueprint, pod: Pod, instance: RoleInstance) -> Json:
    """The labels and annotations that the pod would have if we had made it. Raises `Unknown`."""
    name, meta = instance.metadata.name, instance.metadata
    slot = next((each for each in blueprint.slots if name + each.suffix == pod.metadata.name), None)
    if slot is None:
        raise origins.Unknown("has a name that its role's pattern does not give")
    order = PodOrder(blueprint, slot, name, names.ordinal_of(name) if blueprint.stateful else None)
    made = maker.pod(order, _ports(order, meta.annotations))["metadata"]
    annotations = {labels.INCARNATION: "0", labels.INSTANCE_SIZE: str(len(blueprint.slots))}
    annotations |= {key: made["annotations"][key] for key in made["annotations"].keys() & {labels.PORTS}}
    if labels.INSTANCE_LEAD in made["labels"] and marks.DELETION_COST in meta.annotations:
        annotations[marks.DELETION_COST] = meta.annotations[marks.DELETION_COST]
    expected = _expected_restarts(pod)
    return {
        "labels": {key: value for key, value in made["labels"].items() if key.startswith(_OUR_LABELS)},
        "annotations": annotations | (restarts.annotation(expected) if expected else {}),
    }


def _ports(order: PodOrder, allocated: Mapping[str, str]) -> Ports:
    """Upstream records them on the instance, as `<pod>.<port>` or, if RoleScoped, `<component>.<port>`."""
    found = {}
    for key in order.blueprint.port_keys(order.slot):
        component, index, port = key.split("/", 2)
        holder = component if index == "*" else order.instance + order.blueprint.suffix(component, int(index))
        if not (number := allocated.get(f"{holder}.{port}", "")).isdecimal():
            raise origins.Unknown(f"has no number on record for port {port}")
        found[key] = int(number)
    return found


def _expected_restarts(pod: Pod) -> dict[str, restarts.Expected]:
    """All that have happened, and the one that an update in place has yet to cause."""
    expected = restarts.forgiving(pod)
    gate = pod.status.condition(labels.IN_PLACE_READY_GATE)
    if gate is None or gate.status == "True":
        return expected
    with suppress(msgspec.DecodeError):
        text = pod.metadata.annotations.get(upstream.UPDATE_STATE, "")
        state = msgspec.json.decode(text, type=upstream.UpdateState)
        for each in pod.status.container_statuses:
            last = state.last_container_statuses.get(each.name)
            if last and last.image_id and last.image_id == each.image_id:
                expected[each.name] = restarts.Expected(
                    each.restart_count + 1, each.image, state.update_timestamp
                )
    return expected


def _lost_from_service(group: str, role: Role, service: Service) -> Iterator[str]:
    name, own = service.metadata.name, names.service(group, role.name)
    if name == f"{group}-{role.name}":
        yield (
            f"Service {name} has the name of an older release, and its pods' DNS names would be lost; "
            f"delete it under upstream's controller, which then rolls them to {own}"
        )
    declared = {port.port for port in role.service_ports}
    lost = ", ".join(str(port.port) for port in service.spec.ports if port.port not in declared)
    if name == own and lost:
        yield f"Service {name} would lose port {lost}; add it to the servicePorts of role {role.name}"


def _listed(instances: list[str]) -> str:
    first, *others = sorted(set(instances))
    return f"instance {first}" + (f" (and {len(others)} more)" if others else "")
