"""Typed requests. Each write is guarded by UID, and its answer goes straight into the cache."""

import builtins
from collections.abc import AsyncIterator, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Protocol

import msgspec
import structlog

from understudy.runtime import errors
from understudy.runtime.cache.reader import Cache
from understudy.runtime.cache.store import Change, T
from understudy.runtime.kube import decoding, listing, nesting
from understudy.runtime.kube.gate import DEFAULT_OPERATOR, Caller, Gate, path_of
from understudy.runtime.kube.transport import Request
from understudy.runtime.objects import Json, Key, Model, Object, Resource

Target = tuple[type[Object], Key]

log = structlog.get_logger()

_MERGE = "application/merge-patch+json"
_STRATEGIC = "application/strategic-merge-patch+json"
_JSON_PATCH = "application/json-patch+json"
_APPLY = "application/apply-patch+yaml"
_SEVERAL = 4


class Write(msgspec.Struct, frozen=True):
    kind: type[Object]
    key: Key
    manager: str
    intent: Hashable
    """Equal for two writes that ask for the same state."""
    subresource: str = ""


class WriteObserver(Protocol):
    async def before(self, client: "Client", write: Write) -> None: ...
    def after(self, write: Write) -> None: ...


class _Kind(Model, frozen=True):
    kind: str = ""


class Client:
    """Bodies are JSON-shaped dicts, which may hold structs and datetimes. Failures raise KubeError."""

    def __init__(
        self, gate: Gate, caller: Caller, cache: Cache | None = None, observer: WriteObserver | None = None
    ) -> None:
        self.name = caller.name
        self.operator = gate.operator
        self.manager = f"{gate.operator}/{caller.name}"
        self.unconfirmed_writes: set[Target] = set()
        """Objects whose write got no clear answer. `confirm_writes` reads them."""
        self.own_changes: set[Change] = set()
        """What its writes did. Collected only for an observed pass."""
        self.passed_over: dict[Target, tuple[Object, str]] = {}
        """What `list` left out since it does not decode: its metadata, and what is wrong."""
        self._gate = gate
        self._caller = caller
        self._stores = {} if cache is None else cache.stores
        self._observer = observer

    @property
    def is_busy(self) -> bool:
        """This process has several requests under way, or waiting."""
        return self._gate.limit.saturated or self._gate.limit.in_flight >= _SEVERAL

    async def get(self, kind: type[T], key: Key) -> T | None:
        """A live read, which also brings the cache up to date."""
        store = self._stores.get(kind)
        held = store and store.objects.get(key)
        try:
            obj = _decode(kind, await self._send("get", kind, Request("GET", path_of(kind.resource, key))))
        except errors.NotFound as error:
            if held:
                # A proxy's 404 proves nothing, and a wrong tombstone would hide a live object for good.
                if not error.is_certain:
                    raise
                self._record_gone(held)
            return None
        if store:
            store.overlay(obj)
        return obj

    async def list(
        self, kind: type[T], namespace: str = "", *, labels: str = "", fields: str = "", exact: bool = True
    ) -> builtins.list[T]:
        """A live list of what the kind's selector and the given ones match, in all namespaces by default.

        Without `exact`, the server answers from its own cache, which is far quicker and may lag a little.
        """
        labels = ",".join(filter(None, (kind.selector, labels)))
        found = []
        async for raw in self.documents(kind.resource, namespace, labels=labels, fields=fields, exact=exact):
            try:
                found.append(_decode(kind, raw))
            except errors.Undecodable as error:
                broken = _decode(decoding.metadata_only(kind), raw)
                self.passed_over[kind, broken.key] = broken, str(error)
                log.warning("object passed over", why=str(error))
        return found

    async def documents(
        self,
        resource: Resource,
        namespace: str = "",
        *,
        labels: str = "",
        fields: str = "",
        exact: bool = True,
    ) -> AsyncIterator[msgspec.Raw]:
        """As `list`, but each object comes whole and undecoded."""
        selectors = listing.selecting(labels, fields)
        if not exact:
            selectors["resourceVersion"] = "0"
        async for page in listing.pages(self._gate, self._caller, resource, namespace, selectors):
            for raw in page.items or ():
                yield raw

    async def read(self, path: str, resource: str) -> bytes:
        """GETs any path, such as discovery's, undecoded. `resource` labels it in the metrics."""
        return await self._gate.send(self._caller, "get", resource, Request("GET", path))

    async def document(self, resource: Resource, key: Key) -> Json:
        """A live read of the whole object, with the fields that its struct leaves out."""
        body = await self.read(path_of(resource, key), resource.plural)
        try:
            return nesting.decoder(Json)(body)
        except msgspec.DecodeError as error:
            raise errors.Undecodable(f"the answer is not a {resource.kind}") from error

    async def create(self, kind: type[T], body: Json | T, *, dry_run: bool = False) -> T:
        """Unknown fields are refused, not dropped. The name is required, to confirm an unanswered create."""
        document: Json = (
            body if isinstance(body, dict) else msgspec.to_builtins(body, builtin_types=(msgspec.Raw,))
        )
        key = Key(document["metadata"].get("namespace", ""), document["metadata"]["name"])
        encoded = msgspec.json.encode({**kind.resource.type_fields, **document})
        params = {"fieldManager": self.manager, "fieldValidation": "Strict"}
        path = path_of(kind.resource, Key(key.namespace, ""))
        if dry_run:
            request = Request("POST", path, {**params, "dryRun": "All"}, encoded)
            return _decode(kind, await self._send("create", kind, request))
        write = Write(kind, key, self.manager, hash(encoded))
        answer = await self._write("create", write, Request("POST", path, params, encoded))
        return self._record(_decode(kind, answer))

    async def patch(
        self,
        obj: T,
        changes: Json,
        *,
        subresource: str = "",
        strategic: bool = False,
        if_unchanged: bool = False,
    ) -> T:
        """A merge patch, or a strategic one. With `if_unchanged`, a newer version gives Conflict."""
        guarded = _guard(obj, changes, subresource, if_unchanged)
        content_type = _STRATEGIC if strategic else _MERGE
        return await self._patch(obj, "patch", content_type, guarded, _intent(changes), subresource)

    async def rehearse(self, obj: Object, changes: Json | None, *, strategic: bool = True) -> None:
        """A dry run of a merge patch, or with None of a deletion. It changes nothing."""
        kind, path = type(obj), path_of(obj.resource, obj.key)
        if changes is None:
            await self._send("delete", kind, Request("DELETE", path, {"dryRun": "All"}))
        else:
            params = {"dryRun": "All", "fieldManager": self.manager}
            content_type = _STRATEGIC if strategic else _MERGE
            await self._send(
                "patch", kind, Request("PATCH", path, params, msgspec.json.encode(changes), content_type)
            )

    async def json_patch(self, obj: T, operations: Sequence[Json]) -> T:
        """A failed `test`, the UID's included, gives Invalid."""
        guarded = [{"op": "test", "path": "/metadata/uid", "value": obj.metadata.uid}, *operations]
        return await self._patch(obj, "patch", _JSON_PATCH, guarded, _intent(operations))

    async def apply(
        self,
        obj: T,
        fields: Json,
        *,
        manager: str,
        subresource: str = "",
        if_unchanged: bool = False,
        intent: Hashable = None,
    ) -> T:
        """A forced server-side apply to an existing object. It never creates one."""
        document = {**obj.resource.type_fields, **_guard(obj, fields, subresource, if_unchanged)}
        document["metadata"]["name"] = obj.metadata.name
        params = {"fieldManager": manager, "force": "true"}
        intent = intent or _intent(fields)
        return await self._patch(obj, "apply", _APPLY, document, intent, subresource, params)

    async def delete(
        self,
        obj: Object,
        *,
        grace_seconds: int | None = None,
        propagation: str = "Background",
        if_unchanged: bool = False,
    ) -> None:
        """Deletes the object with this UID. It is no failure if it has gone, or its name has been reused."""
        options: Json = {"preconditions": {"uid": obj.metadata.uid}, "propagationPolicy": propagation}
        if if_unchanged:
            options["preconditions"]["resourceVersion"] = obj.metadata.resource_version
        if grace_seconds is not None:
            options["gracePeriodSeconds"] = grace_seconds
        kind = type(obj)
        request = Request("DELETE", path_of(kind.resource, obj.key), body=msgspec.json.encode(options))
        with _unless_gone():
            answer = await self._write(
                "delete", Write(kind, obj.key, self.manager, obj.metadata.uid), request
            )
            if nesting.decoder(_Kind)(answer).kind != "Status":
                remains = _decode(kind, answer)
                # When two deletes race, the second gets the last state with no resourceVersion.
                if remains.deleting and remains.metadata.resource_version:
                    self._record(remains)
                    return
        self._record_deleted(obj)

    async def evict(self, pod: Object, *, dry_run: bool = False, annotations: Mapping[str, str] = {}) -> None:
        """Evicts the pod with this UID, or raises EvictionRefused. It is no failure if it has gone.

        `annotations` go on the Eviction, where an admission webhook can read them.
        """
        kind = type(pod)
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.key.name, "namespace": pod.key.namespace, "annotations": annotations},
            "deleteOptions": {"preconditions": {"uid": pod.metadata.uid}},
        }
        path = path_of(kind.resource, pod.key, "eviction")
        request = Request("POST", path, {"dryRun": "All"} if dry_run else {}, msgspec.json.encode(eviction))
        with _unless_gone():
            if dry_run:
                await self._send("create", kind, request, "eviction")
            else:
                await self._write(
                    "create", Write(kind, pod.key, self.manager, pod.metadata.uid, "eviction"), request
                )
        if not dry_run:
            self.unconfirmed_writes.add((kind, pod.key))  # the answer does not hold the pod
            await self.confirm_writes()

    async def confirm_writes(self) -> None:
        """Finds out by live reads what became of the unconfirmed writes."""
        for kind, key in tuple(self.unconfirmed_writes):
            if kind in self._stores:
                await self.get(kind, key)
            self.unconfirmed_writes.discard((kind, key))

    def skipped(self, verb: str, kind: type[Object], subresource: str = "") -> None:
        """Counts a write that a comparison made needless."""
        self._gate.skipped_writes(self.name, verb, _label(kind, subresource)).inc()

    async def _patch(
        self,
        obj: T,
        verb: str,
        content_type: str,
        body: object,
        intent: Hashable,
        subresource: str = "",
        params: Mapping[str, str] | None = None,
    ) -> T:
        kind = type(obj)
        # By default the server parses the body a second time, for warnings that nothing here reads.
        params = {"fieldManager": self.manager, "fieldValidation": "Ignore", **(params or {})}
        path = path_of(kind.resource, obj.key, subresource)
        request = Request("PATCH", path, params, msgspec.json.encode(body), content_type)
        write = Write(kind, obj.key, params["fieldManager"], (obj.metadata.uid, intent), subresource)
        try:
            answer = await self._write(verb, write, request)
        except errors.NotFound:
            self.unconfirmed_writes.add((kind, obj.key))  # perhaps only the subresource is missing
            raise
        stored = self._record(_decode(kind, answer))
        if verb == "apply" and subresource and (former := self._former_manager(write.manager, answer)):
            # It still shares the fields that it wrote, which keeps us from removing them.
            return await self.apply(stored, {}, manager=former, subresource=subresource)
        return stored

    def _former_manager(self, manager: str, answer: bytes) -> str | None:
        """What `manager` was called before the operator got a name of its own, if the object lists that."""
        operator, _, rest = manager.partition("/")
        if operator != self.operator or operator == DEFAULT_OPERATOR:
            return None
        former = f"{DEFAULT_OPERATOR}/{rest}"
        return former if msgspec.json.encode(former) in answer else None

    async def _write(self, verb: str, write: Write, request: Request) -> bytes:
        if self._observer:
            await self._observer.before(self, write)
        try:
            answer = await self._send(verb, write.kind, request, write.subresource)
        except BaseException as error:
            if _may_have_landed(error):
                self.unconfirmed_writes.add((write.kind, write.key))
            raise
        if self._observer:
            self._observer.after(write)
        return answer

    async def _send(self, verb: str, kind: type[Object], request: Request, subresource: str = "") -> bytes:
        return await self._gate.send(self._caller, verb, _label(kind, subresource), request)

    def _record(self, obj: T) -> T:
        meta = obj.metadata
        if not meta.resource_version:
            self.unconfirmed_writes.add((type(obj), obj.key))
        elif obj.deleting and meta.deletion_grace_period_seconds == 0 and not meta.finalizers:
            self._record_deleted(obj)
        elif store := self._stores.get(type(obj)):
            if self._observer:
                self.own_changes.add(Change(meta.uid, meta.resource_version))
            store.overlay(obj)
        return obj

    def _record_deleted(self, obj: Object) -> None:
        if self._observer:
            self.own_changes.add(Change(obj.metadata.uid))
        self._record_gone(obj)

    def _record_gone(self, obj: Object) -> None:
        if store := self._stores.get(type(obj)):
            store.overlay_deleted(obj)


@contextmanager
def _unless_gone() -> Iterator[None]:
    """Passes over the answers which say that the object with this UID no longer exists."""
    try:
        yield
    except errors.NotFound as error:
        if not error.is_certain:
            raise
    except errors.Conflict as error:
        if "UID" not in error.message:
            raise


def _may_have_landed(error: BaseException) -> bool:
    refused = isinstance(error, errors.ApiError | errors.NotLeader)
    return not refused or isinstance(error, errors.ServerError)


def _label(kind: type[Object], subresource: str) -> str:
    return f"{kind.resource.plural}/{subresource}" if subresource else kind.resource.plural


def _intent(body: object) -> int:
    return hash(msgspec.json.encode(body))


def _guard(obj: Object, body: Json, subresource: str, if_unchanged: bool) -> Json:
    metadata: dict[str, Any] = {**body.get("metadata", {}), "uid": obj.metadata.uid}
    # A custom resource's /status ignores the UID. A new object of the same name has another version.
    if if_unchanged or (subresource == "status" and obj.resource.group):
        metadata["resourceVersion"] = obj.metadata.resource_version
    return {**body, "metadata": metadata}


def _decode(kind: type[T], body: bytes | msgspec.Raw) -> T:
    try:
        return decoding.decoder(kind)(body)
    except msgspec.DecodeError as error:
        name = f"a {kind.resource.kind}"
        with suppress(msgspec.DecodeError):
            name = f"{kind.resource.kind} {decoding.decoder(Object)(body).key}"
        raise errors.Undecodable(f"{name} does not decode: {error}") from error
