"""Plans giving a cluster back to upstream, from a survey of it and a takeover's saved file. No I/O.

As with a takeover, running again resumes. Upstream's objects come back with new UIDs, and before anything is
handed to them.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from understudy.adoption import guards, upstream
from understudy.adoption.record import Entry, Record, saved
from understudy.adoption.steps import Stage, Step, Verb
from understudy.adoption.survey import POD_GROUPS, WITH_WEBHOOKS, Definition, Survey, Webhooks
from understudy.adoption.takeover import BEGUN, UNDOING
from understudy.adoption.upstream import RoleInstance, RoleInstanceSet
from understudy.controllers.api import controls, labels
from understudy.controllers.api.adapter import ADAPTERS_BY_GROUP, ScalingAdapter, replicas_in_force
from understudy.controllers.api.core import ConfigMap, ControllerRevision, Pod, Service
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.group_status import READY
from understudy.controllers.rbg.plan import marks, restarts
from understudy.controllers.rbg.template.revisions import encode_as_go_does
from understudy.runtime.objects import Json, Key, Meta, Object

_KEPT_METADATA = ("name", "namespace", "labels", "annotations", "ownerReferences")


@dataclass(frozen=True)
class Handback:
    kept: dict[Key, int]
    """Pods by group."""
    restarted: dict[Key, list[str]]
    """By group, the pods that upstream has no record of, or that have changed since."""
    notes: dict[Key, list[str]]
    """By group, what will differ."""
    obstacles: list[str]
    stages: list[Stage]


def plan_handback(found: Survey, record: Record) -> Handback:
    cache = found.cache
    groups = sorted(cache.list(RoleBasedGroup), key=lambda each: each.key)
    alive = {group.metadata.uid for group in groups}
    sets = [each for each in saved(record, RoleInstanceSet) if _owner(each[0]) in alive]
    alive |= {obj.metadata.uid for obj, _ in sets}
    instances = [each for each in saved(record, RoleInstance) if _owner(each[0]) in alive]
    # A pod that was given to an owner that does not come back would be collected.
    owners = {obj.metadata.uid for obj, _ in instances}
    pods = {pod.key: (pod, entry) for pod, entry in saved(record, Pod) if _owner(pod) in owners}

    returned: list[Step] = []
    gates: list[Step] = []
    doomed: dict[Key, list[Pod]] = {}
    kept = dict.fromkeys((group.key for group in groups), 0)
    for group in groups:
        own = [pod for pod in cache.owned(Pod, group) if not pod.deleting]
        changed = {
            _instance(pod) for pod in own if pod.key not in pods or _has_changed(pod, pods[pod.key][1])
        }
        for pod in own:
            if _instance(pod) in changed:
                doomed.setdefault(group.key, []).append(pod)
            else:
                returned.append(_give_back(pod, *pods[pod.key]))
                gates += _gates_for_upstream(pod)
                kept[group.key] += 1

    # An instance with no pods would start some, only for its set to scale it in or update it.
    running = {pod.key for pod in cache.list(Pod) if not pod.deleting}
    running -= {pod.key for each in doomed.values() for pod in each}
    with_pods = {_owner(pod) for pod, _ in pods.values() if pod.key in running}
    instances = [
        e for e in instances if e[0].metadata.uid in with_pods or e[0].metadata.uid in found.documents
    ]
    alive |= {obj.metadata.uid for obj, _ in instances}
    revisions = [each for each in saved(record, ControllerRevision) if _owner(each[0]) in alive]
    theirs = {obj.key for obj, _ in revisions}
    ours = (each for group in groups for each in cache.owned(ControllerRevision, group))

    last = Definition(Meta(str(RoleInstanceSet.resource)))
    crds = {crd.key: (crd, entry) for crd, entry in saved(record, Definition)}
    stages = [
        Stage("marking the cluster", [_restore_crd(found, *crds.pop(last.key), {UNDOING: record.takeover})]),
        Stage("restoring upstream's CRDs", [_restore_crd(found, *each, {}) for each in crds.values()]),
        Stage("restoring sets of instances", [_recreate(*each) for each in sets]),
        Stage("restoring instances", [_recreate(*each) for each in instances]),
        Stage("restoring revisions", [_recreate(*each) for each in revisions]),
        Stage("restoring specs", list(_specs(found, record))),
        Stage("ending pauses, suspensions and restarts", list(_without_controls(found))),
        Stage("restoring status", list(_statuses(found, record, [*sets, *instances]))),
        Stage("giving back readiness gates", gates),
        Stage("giving back pods", returned),
        Stage(
            "giving back Services, discovery files, adapters and PodGroups",
            list(_surroundings(found, record, alive)),
        ),
        Stage("deleting changed pods", [Step(Verb.DELETE, pod) for each in doomed.values() for pod in each]),
        Stage("deleting our revisions", [Step(Verb.DELETE, each) for each in ours if each.key not in theirs]),
        Stage("removing our guard of the CRDs", [Step(Verb.DELETE, Webhooks(Meta(guards.KEEP_CRDS)))]),
        Stage("restoring upstream's webhooks", [_recreate(*each) for each in saved(record, Webhooks)]),
        Stage(
            "unmarking the cluster", [Step(Verb.MERGE, last, {"metadata": {"annotations": {UNDOING: None}}})]
        ),
    ]
    restarted = {key: sorted(pod.metadata.name for pod in each) for key, each in doomed.items()}
    notes = {group.key: list(_notes(group)) for group in groups}
    return Handback(kept, restarted, notes, list(_obstacles(found, record)), stages)


def _obstacles(found: Survey, record: Record) -> Iterator[str]:
    crd, last = found.definition(RoleBasedGroup), found.definition(RoleInstanceSet)
    if crd is None or crd.metadata.uid != record.cluster:
        yield "the file is of another cluster; check --context"
        return
    if not record.whole:
        yield "the file is of a run that resumed; give the one that the first run saved"
    yield from (f"Understudy is running: {sign}" for sign in found.understudy_runs[:1])
    yield from (f"upstream's controller is running: {sign}" for sign in found.upstream_runs[:1])
    yield from dict.fromkeys(found.unreadable)
    yield from _scale_ins(found)
    if any((each := found.definition(kind)) and each.deleting for kind in upstream.OWN_KINDS):
        yield "upstream's CRDs are still being deleted; run this again in a moment"
    elif last and last.metadata.annotations.keys().isdisjoint((BEGUN, UNDOING)):
        yield "the cluster is upstream's already"
    elif last and record.takeover not in (last.metadata.uid, last.metadata.annotations.get(UNDOING)):
        yield "the file is of an earlier takeover"


def _scale_ins(found: Survey) -> Iterator[str]:
    """Upstream knows neither a hand-written adapter nor the size that a removed one has left."""
    for group in found.cache.list(RoleBasedGroup):
        adapters = found.cache.find(ADAPTERS_BY_GROUP, group.key)
        for role in group.spec.roles:
            size = replicas_in_force(group, role, adapters)
            if size > role.replicas and not role.scaling_adapter.enable:
                yield (
                    f"group {group.key}: upstream would scale role {role.name} from {size} to "
                    f"{role.replicas}; set its replicas to {size}"
                )


def _notes(group: RoleBasedGroup) -> Iterator[str]:
    if controls.is_paused(group):
        yield "its pause ends; upstream holds a rollout only by `paused: true` in each role"
    if controls.is_suspended(group):
        yield "its suspension ends, and upstream will start its pods"


def _without_controls(found: Survey) -> Iterator[Step]:
    """They mean nothing to upstream, and would act again after another takeover."""
    for obj in (each for kind in WITH_WEBHOOKS for each in found.cache.list(kind)):
        if keys := obj.metadata.annotations.keys() & {*controls.ALL, controls.SET_RESTART_ASKED}:
            yield Step(Verb.MERGE, obj, {"metadata": {"annotations": dict.fromkeys(keys)}})


def _instance(pod: Pod) -> str:
    return pod.metadata.labels.get(labels.INSTANCE_NAME, "")


def _owner(obj: Object) -> str:
    return obj.controller.uid if obj.controller else ""


def _has_changed(pod: Pod, entry: Entry) -> bool:
    """A pod that we have rebuilt on the same template, with the same ports, has not."""
    meta, then = pod.metadata, entry.given["annotations"]
    return (
        meta.labels.get(labels.REVISION) != entry.given["labels"][labels.REVISION]
        or meta.annotations.get(labels.PORTS) != then.get(labels.PORTS)
        # Upstream would take a restart that we expected for a crash, and never finish our update.
        or meta.annotations.get(restarts.EXPECTED) not in (None, then.get(restarts.EXPECTED))
        or any(e.reason == marks.UPDATING for e in marks.gate_conditions(pod))
    )


def _gates_for_upstream(pod: Pod) -> Iterator[Step]:
    """Upstream keeps an instance out of traffic until each pod has its in-place condition True.

    It sets that only on pods that declare the gate, which ours may not, and opens the other gate only if
    it was shut with its own message.
    """
    is_shut = any(each.reason == marks.NOT_READY for each in marks.gate_conditions(pod))
    states: dict[str, Json] = {}
    if is_shut and labels.INSTANCE_READY_GATE in marks.gates_of(pod):
        states[labels.INSTANCE_READY_GATE] = {"status": "False", "message": upstream.NOT_READY_MESSAGE}
    if is_shut or pod.status.condition(labels.IN_PLACE_READY_GATE) is None:
        states[labels.IN_PLACE_READY_GATE] = {"status": "True"}
    if conditions := [{"type": gate, "reason": None} | state for gate, state in states.items()]:
        yield Step(Verb.GATE, pod, {"status": {"conditions": conditions}})


def _give_back(obj: Object, before: Object, entry: Entry) -> Step:
    metadata: Json = {"ownerReferences": before.metadata.owner_references}
    for field in ("labels", "annotations"):
        now, then = getattr(obj.metadata, field), getattr(before.metadata, field)
        ours = {*entry.given.get(field, ()), *(key for key in now if key.startswith(labels.OWN_PREFIX))}
        metadata[field] = {key: then.get(key) for key in ours}
    return Step(Verb.MERGE, obj, {"metadata": metadata})


def _surroundings(found: Survey, record: Record, alive: set[str]) -> Iterator[Step]:
    for kind in (Service, ConfigMap, ScalingAdapter, *POD_GROUPS):
        for before, entry in saved(record, kind):
            obj = found.cache.get(kind, before.key)
            if obj and not alive.isdisjoint(each.uid for each in before.metadata.owner_references):
                step = _give_back(obj, before, entry)
                ports = {"spec": {"ports": entry.document["spec"].get("ports")}} if kind is Service else {}
                yield step._replace(body=step.body | ports)


def _recreate(obj: Object, entry: Entry) -> Step:
    """Encoded anew, since an editor's indents would make a CRD too large for the server."""
    fields = entry.document
    metadata = fields["metadata"]
    fields.pop("status", None)
    if isinstance(obj, ControllerRevision):  # upstream compares the data byte by byte
        fields["data"] = encode_as_go_does(fields["data"])
    kept = {name: metadata[name] for name in _KEPT_METADATA if name in metadata}
    return Step(Verb.CREATE, obj, {**fields, "metadata": kept})


def _restore_crd(found: Survey, before: Definition, entry: Entry, mark: dict[str, str]) -> Step:
    step = _recreate(before, entry)
    kept = {key: value for key, value in before.metadata.annotations.items() if key != BEGUN}
    step.body["metadata"]["annotations"] = kept | mark
    if (stored := found.cache.get(Definition, before.key)) is None:
        return step
    metadata = {
        f"/metadata/{name}": step.body["metadata"].get(name, {}) for name in ("labels", "annotations")
    }
    return Step(Verb.REPLACE, stored, metadata | {"/spec": step.body["spec"]})


def _unedited(found: Survey, record: Record) -> Iterator[tuple[Object, Entry]]:
    for kind in WITH_WEBHOOKS:
        for before, entry in saved(record, kind):
            obj = found.cache.get(kind, before.key)
            if obj and obj.metadata.uid == before.metadata.uid and obj.spec == before.spec:
                yield obj, entry


def _specs(found: Survey, record: Record) -> Iterator[Step]:
    """Our CRDs have filled in their defaults, which upstream would take for an edit."""
    for obj, entry in _unedited(found, record):
        if found.document(obj)["spec"] != (spec := entry.document["spec"]):
            yield Step(Verb.REPLACE, obj, {"/spec": spec})


def _statuses(found: Survey, record: Record, recreated: list[tuple[Object, Entry]]) -> Iterator[Step]:
    """A set's status says which revision its partition holds, and an instance's which restarts to forgive."""
    for obj, entry in recreated:
        status = entry.document.get("status")
        if status and obj.metadata.uid not in found.documents:
            # Its generation starts again at 1.
            observed = int(status.get("observedGeneration") == obj.metadata.generation)
            yield Step(Verb.STATUS, obj, {"status": status | {"observedGeneration": observed}})
    for kind in WITH_WEBHOOKS:
        for obj in found.cache.list(kind):
            # Nothing would ever change our other conditions again, and upstream's schema wants a message.
            ready = [
                {"message": ""} | msgspec.to_builtins(e) for e in obj.status.conditions if e.type == READY
            ]
            if len(ready) < len(obj.status.conditions):
                yield Step(Verb.STATUS, obj, {"status": {"conditions": ready}})
