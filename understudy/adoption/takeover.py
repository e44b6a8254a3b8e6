"""Plans the takeover of a whole cluster from a survey of it. No I/O.

The plan is right for a cluster that an earlier run left half way, so running again is how to resume.
Nothing is deleted before all that it owns has a new owner, and upstream's last CRD goes last.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from understudy.adoption import guards, upstream
from understudy.adoption.groups import GroupMove, plan_group
from understudy.adoption.steps import Stage, Step, Verb
from understudy.adoption.survey import DEPENDANTS, SHARED, WITH_WEBHOOKS, Definition, Survey, Webhooks
from understudy.adoption.upstream import RoleInstance, RoleInstanceSet
from understudy.controllers.api import controls, labels
from understudy.controllers.api.core import Pod, Service
from understudy.controllers.api.crds import definitions
from understudy.controllers.api.group import API_VERSION, RoleBasedGroup
from understudy.manifests import schemas
from understudy.runtime.objects import Json, Key, Meta, Object

BEGUN = labels.OWN_PREFIX + "adoption"
"""Annotation on upstream's last CRD while a takeover is under way: the path of its saved file."""
UNDOING = labels.OWN_PREFIX + "undoing"
"""The same while one is being undone: its `Record.takeover`."""

# Without these, Helm refuses to install over a CRD that it did not make.
_HELM_LABELS = {"app.kubernetes.io/managed-by": "Helm"}
_HELM_ANNOTATIONS = {
    "meta.helm.sh/release-name": "understudy",
    "meta.helm.sh/release-namespace": "understudy-system",
}
# With no entry at all, the server would invent an owner for every field at the next apply.
_OWNS_NEXT_TO_NOTHING = {
    "manager": "understudy/adopt",
    "operation": "Update",
    "apiVersion": Definition.resource.api_version,
    "fieldsType": "FieldsV1",
    "fieldsV1": {"f:metadata": {"f:annotations": {".": {}}}},
}
_our_crds = cache(definitions)


@dataclass(frozen=True)
class Takeover:
    groups: list[GroupMove]
    obstacles: list[str]
    stages: list[Stage]
    to_save: list[Object]
    """All that will be changed or deleted, and is still as upstream left it."""


def plan_takeover(found: Survey, last: Definition, file: str) -> Takeover:
    """`last` is the CRD of RoleInstanceSets."""
    cache = found.cache
    moves = [plan_group(found, group) for group in sorted(cache.list(RoleBasedGroup), key=lambda e: e.key)]
    obstacles = [f"upstream's controller is running: {sign}" for sign in found.upstream_runs[:1]]
    if UNDOING in last.metadata.annotations:
        obstacles.append("an --undo was cut short; run it again first")
    obstacles += [
        *dict.fromkeys(found.unreadable),
        *_unfit(found),
        *_strays(found),
        *_dormant_controls(found),
    ]
    obstacles += (f"group {move.group.key}: {each}" for move in moves for each in move.obstacles)

    theirs = [kind for kind in SHARED if (crd := found.definition(kind)) and not _is_ours(crd)]
    stale = list(filter(found.has_old_versions, SHARED))
    ours = _our_crds()
    own = [crd for kind in upstream.OWN_KINDS if (crd := found.definition(kind))]
    patches = [step for move in moves for step in move.patches]
    leftovers = [each for move in moves for each in move.leftovers]
    stored = {"status": {"storedVersions": [upstream.VERSION]}}
    guard = guards.against_deleting(str(kind.resource) for kind in SHARED)
    stages = [
        Stage("marking the cluster", [Step(Verb.MERGE, last, {"metadata": {"annotations": {BEGUN: file}}})]),
        Stage("removing upstream's webhooks", [Step(Verb.DELETE, each) for each in cache.list(Webhooks)]),
        Stage("rewriting what was stored as v1alpha1", list(_rewrites(found, theirs, stale))),
        Stage("storing earlier revisions", [step for move in moves for step in move.earlier_revisions]),
        Stage("storing present revisions", [step for move in moves for step in move.present_revision]),
        Stage("moving pods, Services, discovery files, adapters and PodGroups", patches),
        Stage(
            "dropping v1alpha1 from the stored versions",
            [Step(Verb.STATUS, crd, stored) for kind in stale if (crd := found.definition(kind))],
        ),
        Stage("installing our CRDs", [_install(found, each) for each in ours if _is_due(found, each)]),
        Stage("leaving the CRDs to their installer", [e for crd in ours for e in _disowned(found, crd)]),
        Stage("guarding the CRDs", [Step(Verb.CREATE, Webhooks(Meta(guards.KEEP_CRDS)), guard)]),
        Stage("deleting upstream's revisions", [Step(Verb.DELETE, each) for each in leftovers]),
        Stage("deleting upstream's CRDs", [Step(Verb.DELETE, each) for each in own if each is not last]),
        Stage("deleting upstream's last CRD", [Step(Verb.DELETE, last)]),
    ]
    whole: tuple[type[Object], ...] = (*theirs, RoleInstanceSet, RoleInstance, Webhooks)
    to_save = [
        *filter(None, map(found.definition, theirs)),
        *own,
        *(each for kind in whole for each in cache.list(kind)),
        *(step.target for step in patches if type(step.target) in DEPENDANTS),
        *leftovers,
    ]
    return Takeover(moves, obstacles, stages, to_save)


def _is_ours(crd: Definition) -> bool:
    return _HELM_ANNOTATIONS.items() <= crd.metadata.annotations.items()


def _unfit(found: Survey) -> Iterator[str]:
    """Our CRDs would drop a field that they lack, and refuse edits to one that breaks their rules."""
    for kind in SHARED:
        schema = schemas.of_kind(kind.resource.kind)
        for obj in found.cache.list(kind):
            spec = found.document(obj).get("spec", {})
            for problem in schema.check({"metadata": {"name": obj.metadata.name}, "spec": spec}).problems:
                yield f"{kind.resource.kind} {obj.key} does not fit our schema at {problem}"


def _strays(found: Survey) -> Iterator[str]:
    """Objects of upstream's own kinds that no group stands behind. Their pods would go with the CRDs."""
    cache = found.cache
    owners: dict[type[Object], type[Object]] = {
        RoleInstanceSet: RoleBasedGroup,
        RoleInstance: RoleInstanceSet,
    }
    held: tuple[type[Object], ...] = (Pod, Service, RoleInstance)
    has_dependants = {
        owner.uid for kind in held for each in cache.list(kind) for owner in each.metadata.owner_references
    }
    for kind in upstream.OWN_KINDS:
        for obj in cache.list(kind):
            named = obj.controller
            owner = named and kind in owners and cache.get(owners[kind], Key(obj.key.namespace, named.name))
            is_held = named and owner and owner.metadata.uid == named.uid
            # One that names an owner and holds nothing is on its way out already.
            if not is_held and not found.unreadable and (not named or obj.metadata.uid in has_dependants):
                yield f"{kind.resource.kind} {obj.key} is in no group, and would be lost; delete it first"
            elif obj.metadata.finalizers:
                yield f"{kind.resource.kind} {obj.key} has a finalizer that would hold its CRD; remove that"


def _dormant_controls(found: Survey) -> Iterator[str]:
    """Annotations that have done nothing so far, and would take running pods down."""
    for obj in (each for kind in WITH_WEBHOOKS for each in found.cache.list(kind)):
        effects = {controls.SUSPENDED: "stop"} if controls.is_suspended(obj) else {}
        if controls.restarts_of(obj):
            effects |= dict.fromkeys((controls.RESTART, controls.SET_RESTART), "restart")
        for key in sorted(effects.keys() & obj.metadata.annotations.keys()):
            yield (
                f"{obj.resource.kind} {obj.key}: the annotation {key}, which upstream ignores, "
                f"would {effects[key]} its pods; remove it"
            )


def _rewrites(found: Survey, theirs: list[type[Object]], stale: list[type[Object]]) -> Iterator[Step]:
    """Any write stores an object anew. An applier's record that names v1alpha1 would fail later applies."""
    for kind in theirs:
        for obj in found.cache.list(kind):
            may_name_it = b"/v1alpha1" in bytes(found.documents[obj.metadata.uid])
            entries = found.document(obj)["metadata"].get("managedFields", []) if may_name_it else []
            kept = [each for each in entries if each["apiVersion"] == API_VERSION]
            if kept != entries:
                yield Step(Verb.MERGE, obj, {"metadata": {"managedFields": kept or [{}]}})
            elif kind in stale:
                yield Step(Verb.MERGE, obj, {})


def _is_due(found: Survey, wanted: Json) -> bool:
    """The CRD of Surges may be there already, from running surge alone."""
    stored = found.cache.get(Definition, Key("", wanted["metadata"]["name"]))
    return stored is None or (wanted["spec"]["group"] == upstream.GROUP and not _is_ours(stored))


def _install(found: Survey, wanted: Json) -> Step:
    name = wanted["metadata"]["name"]
    if stored := found.cache.get(Definition, Key("", name)):
        fields = {"/metadata/labels": _HELM_LABELS, "/metadata/annotations": _HELM_ANNOTATIONS}
        return Step(Verb.REPLACE, stored, fields | {"/spec": wanted["spec"]})
    metadata = {"name": name, "labels": _HELM_LABELS, "annotations": _HELM_ANNOTATIONS}
    return Step(Verb.CREATE, Definition(Meta(name)), wanted | {"metadata": metadata})


def _disowned(found: Survey, wanted: Json) -> Iterator[Step]:
    """So that neither Helm nor kubectl meets a conflict when it upgrades the CRD."""
    key = Key("", wanted["metadata"]["name"])
    stored = found.cache.get(Definition, key)
    if stored is None or _is_ours(stored) or _is_due(found, wanted):
        body = {"metadata": {"managedFields": [_OWNS_NEXT_TO_NOTHING]}}
        yield Step(Verb.MERGE, stored or Definition(Meta(key.name)), body)
