"""A small cluster's worth of groups under sgl-project/rbg, for the fake cluster and the real one alike."""

from bench.upstream import through_go
from tests.support.groups import STATELESS, pod_template, role
from tests.support.scaling import AUTOSCALED, groupset
from tests.support.specs import allocates, component, custom, manifest
from understudy.controllers.api import labels

TTY = pod_template(tty=False)
"""Upstream's copies of it lack the field."""


def canary(image="engine:2", version=2, partition=2):
    patched = role("engine", 3, 2, pod_template(image, tty=False), {"partition": partition})
    recreated = role(
        "free", 3, 1, pod_template(version=version), {"partition": partition}, annotations=STATELESS
    )
    return manifest(patched, recreated, name="canary")


def wired():
    ports = allocates()
    ports["allocations"] += allocates("shared", scope="RoleScoped")["allocations"]
    told = {"portRefs": [{"env": "RPC", "component": "head", "portName": "rpc"}]}
    parts = custom("parts", component("head", ports=ports), component("hand", discovers=told), replicas=2)
    return manifest(parts, role("web", 2, pod=TTY, dependencies=["parts"], **AUTOSCALED), name="wired")


async def add_canary(theirs, **options):
    await theirs.add(
        canary(), earlier=[canary("engine:1", 1)["spec"]], old={"engine": 2, "free": 2}, **options
    )


async def add_set(theirs, store):
    stored = await store(groupset(role(size=2, pod=TTY), replicas=1))
    owner = {key: stored[key] for key in ("apiVersion", "kind")} | {"name": "fleet", "controller": True}
    member = through_go(manifest(role(size=2, pod=TTY), name="fleet-0"))
    member["metadata"] |= {
        "labels": {labels.GROUPSET_NAME: "fleet", labels.GROUPSET_INDEX: "0"},
        "ownerReferences": [owner | {"uid": stored["metadata"]["uid"]}],
    }
    await theirs.add(member)


async def add_everything(theirs, store):
    await add_canary(theirs)
    await theirs.add(wired())
    await add_set(theirs, store)
