"""Mirror on kopf, in the cheapest form that kopf allows. It runs under a Python that has kopf.

It has an event handler only, so kopf stores no progress, finalizer or annotation. It posts no Events, elects
no leader, does not watch the ConfigMaps, and makes its two writes for a Mirror on pooled connections.
"""

import argparse
import asyncio
import json
import os
import ssl
from datetime import UTC, datetime
from pathlib import Path

import aiohttp
import kopf

_CONNECTIONS = 32
_APPLY = {
    "params": {"fieldManager": "mirror", "force": "true"},
    "headers": {"Content-Type": "application/apply-patch+yaml"},
}


@kopf.on.login()
def log_in(**arguments):
    return kopf.login_with_kubeconfig(**arguments)


@kopf.on.startup()
async def connect(settings, memo, **_):
    settings.posting.enabled = False
    settings.scanning.disabled = True
    config = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    trust = ssl.create_default_context(cafile=cluster["certificate-authority"])
    memo.session = aiohttp.ClientSession(
        cluster["server"],
        connector=aiohttp.TCPConnector(ssl=trust, limit=_CONNECTIONS),
        headers={"Authorization": f"Bearer {user['token']}"},
        raise_for_status=True,
    )


@kopf.on.cleanup()
async def disconnect(memo, **_):
    await memo.session.close()


@kopf.on.event("example.com", "v1", "mirrors")
async def mirror(type, name, namespace, uid, meta, spec, status, memo, **_):
    generation = meta["generation"]
    if type == "DELETED" or any(c["observedGeneration"] == generation for c in status.get("conditions", ())):
        return
    kind = {"apiVersion": "example.com/v1", "kind": "Mirror"}
    owner = {**kind, "name": name, "uid": uid, "controller": True, "blockOwnerDeletion": True}
    copy = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "ownerReferences": [owner]},
        "data": {"value": spec["value"]},
    }
    path = f"/api/v1/namespaces/{namespace}/configmaps"
    async with memo.session.post(path, json=copy) as reply:
        await reply.read()
    ready = {
        "type": "Ready",
        "status": "True",
        "reason": "Mirrored",
        "observedGeneration": generation,
        "lastTransitionTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    }
    path = f"/apis/example.com/v1/namespaces/{namespace}/mirrors/{name}/status"
    body = {**kind, "metadata": {"name": name}, "status": {"conditions": [ready]}}
    async with memo.session.patch(path, json=body, **_APPLY) as reply:
        await reply.read()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--kubeconfig", required=True)
    os.environ["KUBECONFIG"] = parser.parse_known_args()[0].kubeconfig
    kopf.configure(quiet=True)
    asyncio.run(kopf.operator(standalone=True, clusterwide=True))
