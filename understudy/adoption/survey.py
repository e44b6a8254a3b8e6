"""Reads everything that a takeover, or its undoing, depends on."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import msgspec
from msgspec import Raw

from understudy.adoption import upstream
from understudy.controllers.api.adapter import ScalingAdapter
from understudy.controllers.api.core import ConfigMap, ControllerRevision, Deployment, Pod, Service
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.groupset import RoleBasedGroupSet
from understudy.controllers.api.podgroup import CoschedulingPodGroup, VolcanoPodGroup
from understudy.controllers.api.policy import CoordinatedPolicy
from understudy.controllers.api.profile import EngineRuntimeProfile
from understudy.controllers.api.surge import Surge
from understudy.controllers.api.warmup import Warmup
from understudy.runtime import errors
from understudy.runtime.cache.reader import Cache
from understudy.runtime.kinds import Lease
from understudy.runtime.kube import decoding, nesting
from understudy.runtime.kube.client import Client
from understudy.runtime.objects import Json, Key, Model, Object, Resource
from understudy.runtime.tasks import for_each


class _DefinitionStatus(Model, frozen=True):
    stored_versions: tuple[str, ...] = ()


class Definition(Object, frozen=True):
    resource = Resource(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", namespaced=False
    )

    status: _DefinitionStatus = _DefinitionStatus()


class _Webhook(Model, frozen=True):
    name: str
    failure_policy: str = "Fail"


class Webhooks(Object, frozen=True):
    resource = Resource(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        "validatingwebhookconfigurations",
        namespaced=False,
    )

    webhooks: tuple[_Webhook, ...] = ()


SHARED: tuple[type[Object], ...] = (
    RoleBasedGroup,
    RoleBasedGroupSet,
    ScalingAdapter,
    CoordinatedPolicy,
    EngineRuntimeProfile,
    Warmup,
)
"""The kinds that both operators serve."""
WITH_WEBHOOKS: tuple[type[Any], ...] = (RoleBasedGroup, RoleBasedGroupSet)
POD_GROUPS = (CoschedulingPodGroup, VolcanoPodGroup)
DEPENDANTS: tuple[type[Object], ...] = (Pod, Service, ConfigMap, ControllerRevision, *POD_GROUPS)

_OUR_LEASE = "understudy"
_OUR_DEPLOYMENT = "understudy.dev/watches"


@dataclass
class Survey:
    cache: Cache = field(default_factory=Cache)
    """Of the `DEPENDANTS`, only those that an object of upstream's API group owns."""
    documents: dict[str, Raw] = field(default_factory=dict)
    """Each of those objects whole, by UID."""
    unreadable: list[str] = field(default_factory=list)
    upstream_runs: list[str] = field(default_factory=list)
    """The signs of its controller."""
    understudy_runs: list[str] = field(default_factory=list)

    def document(self, obj: Object) -> Json:
        return nesting.decoder(Json)(self.documents[obj.metadata.uid])

    def definition(self, kind: type[Object]) -> Definition | None:
        return self.cache.get(Definition, Key("", str(kind.resource)))

    def has_old_versions(self, kind: type[Object]) -> bool:
        found = self.definition(kind)
        return found is not None and not set(found.status.stored_versions) <= {upstream.VERSION}


async def survey(client: Client, now: datetime, *, exact: bool = True) -> Survey:
    """Without `exact` the server answers from its cache, which is far quicker and may lag a little."""
    found = Survey()
    kinds: tuple[type[Object], ...] = (*SHARED, *upstream.OWN_KINDS, *DEPENDANTS, Webhooks)
    readers = [partial(_read, client, found, kind, exact) for kind in kinds]
    readers += [partial(_read_definitions, client, found), partial(_look_for_operators, client, found, now)]
    await for_each(readers, lambda read: read())
    await _ask_webhook(client, found)
    for kind in filter(found.has_old_versions, WITH_WEBHOOKS):
        await for_each(found.cache.list(kind), partial(_read_from_storage, client, found))
    return found


async def _read(client: Client, found: Survey, kind: type[Object], exact: bool) -> None:
    decode, objects = decoding.decoder(kind), []
    # Most of a cluster's pods are nobody's that we know, and searching bytes is far cheaper than decoding.
    mark = upstream.GROUP.encode()
    try:
        async for raw in client.documents(kind.resource, exact=exact):
            if mark not in bytes(raw):
                continue
            try:
                obj = decode(raw)
            except msgspec.DecodeError as error:
                key = decoding.decoder(Object)(raw).key
                found.unreadable.append(f"{kind.resource.kind} {key} does not fit our schema: {error}")
                continue
            if _is_involved(obj):
                objects.append(obj)
                found.documents[obj.metadata.uid] = raw.copy()
    except errors.NotFound:
        pass  # its CRD is not installed
    except errors.ServerError as error:
        _note_conversion(found, kind, error)
    found.cache.load(kind, objects)


def _is_involved(obj: Object) -> bool:
    if isinstance(obj, Webhooks):
        return any(each.name in upstream.WEBHOOKS for each in obj.webhooks)
    owners = obj.metadata.owner_references
    return type(obj) not in DEPENDANTS or any(e.api_version.startswith(f"{upstream.GROUP}/") for e in owners)


async def _read_from_storage(client: Client, found: Survey, obj: Object) -> None:
    """A list may come from the server's cache, which was filled while the conversion webhook still ran."""
    try:
        await client.get(type(obj), obj.key)
    except errors.ServerError as error:
        _note_conversion(found, type(obj), error)


def _note_conversion(found: Survey, kind: type[Object], error: errors.ServerError) -> None:
    if "conversion webhook" not in str(error):
        raise error
    found.unreadable.append(
        f"some {kind.resource.plural} are stored as v1alpha1, which only upstream's webhook can read; "
        f"start its controller, run `kubectl get {kind.resource.plural} -A -o json | kubectl replace -f -`, "
        "and stop it again"
    )


async def _read_definitions(client: Client, found: Survey) -> None:
    """By name, since a cluster's CRDs can add up to hundreds of megabytes."""
    objects = []

    async def read(kind: type[Object]) -> None:
        named = f"metadata.name={kind.resource}"
        async for raw in client.documents(Definition.resource, fields=named):
            objects.append(decoding.decoder(Definition)(raw))
            found.documents[objects[-1].metadata.uid] = raw

    kinds: tuple[type[Object], ...] = (*SHARED, *upstream.OWN_KINDS, Surge)
    await for_each(kinds, read)
    found.cache.load(Definition, objects)


async def _look_for_operators(client: Client, found: Survey, now: datetime) -> None:
    for deployment in await client.list(Deployment, exact=False):
        meta = deployment.metadata
        stop = f"kubectl -n {meta.namespace} scale deployment {meta.name} --replicas=0"
        sign = f"Deployment {deployment.key} has replicas (stop it with `{stop}`)"
        if deployment.spec.replicas and upstream.CONTROLLER_LABEL in meta.labels.items():
            found.upstream_runs.append(sign)
        elif deployment.spec.replicas and _OUR_DEPLOYMENT in meta.annotations:
            found.understudy_runs.append(sign)
    for pod in await client.list(Pod, labels="=".join(upstream.CONTROLLER_LABEL), exact=False):
        if not pod.finished:
            found.upstream_runs.append(f"pod {pod.key} has not exited")
    for name, signs in ((upstream.LEASE, found.upstream_runs), (_OUR_LEASE, found.understudy_runs)):
        for lease in await client.list(Lease, fields=f"metadata.name={name}"):
            spec = lease.spec
            if spec.holder_identity and spec.renew_time:
                ends = datetime.fromisoformat(spec.renew_time) + timedelta(
                    seconds=spec.lease_duration_seconds
                )
                signs += [f"Lease {lease.key} is held until {ends:%H:%M:%S} UTC"] if ends > now else []


async def _ask_webhook(client: Client, found: Survey) -> None:
    """Finds a controller that runs outside the cluster, or under other labels."""
    hooks = (hook for each in found.cache.list(Webhooks) for hook in each.webhooks)
    is_asked = any((hook.name, hook.failure_policy) == ("vrolebasedgroup.kb.io", "Fail") for hook in hooks)
    group = next(iter(found.cache.list(RoleBasedGroup)), None)
    if found.upstream_runs or not is_asked or group is None:
        return
    metadata = {"namespace": group.metadata.namespace, "name": group.metadata.name}
    try:
        copy = {"metadata": metadata, "spec": found.document(group)["spec"]}
        await client.create(RoleBasedGroup, copy, dry_run=True)
    except errors.AlreadyExists:  # names are checked after admission
        found.upstream_runs.append("its validating webhook answers")
    except errors.Refused:
        pass
