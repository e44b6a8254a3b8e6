"""The pod that warms one node, and how to tell whether it has succeeded."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple, TypeVar

from understudy.controllers.api import labels
from understudy.controllers.api.core import Pod
from understudy.controllers.api.digests import digest
from understudy.controllers.api.names import MAX_DNS_LABEL
from understudy.controllers.api.pod_parts import ContainerStatus
from understudy.controllers.api.warmup import PULL_IS_IMPOSSIBLE, PULL_IS_RETRIED, Actions, Warmup
from understudy.runtime.objects import Json

ATTEMPT_TIMEOUT = timedelta(minutes=10)
"""How long an attempt may be unschedulable, or unable to pull or start, before it counts as failed."""

_PRELOAD = "image-preload-"
# The kubelet gives these only once the image is on the node.
_PULLED = frozenset({"CreateContainerError", "CreateContainerConfigError", "RunContainerError"})
_CANNOT_START = _PULLED.union(PULL_IS_RETRIED, PULL_IS_IMPOSSIBLE)
# Enough for a namespace that enforces the restricted Pod Security Standard.
_UNPRIVILEGED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "runAsNonRoot": True,
    "runAsUser": 65534,
    "seccompProfile": {"type": "RuntimeDefault"},
}

Item = TypeVar("Item")


class Work(NamedTuple):
    """The actions for one node, merged."""

    images: list[str]
    pull_secrets: list[str]
    containers: list[Json]
    volumes: list[Json]
    clashes: list[str]
    """The names of volumes that were defined in two ways. The first way is used."""
    digest: str
    service_account: str = ""


class AttemptState(NamedTuple):
    succeeded: bool = False
    failed: bool = False
    why: str = ""
    """Why it failed, or what it is stuck on."""


def merge(actions: Iterable[Actions]) -> Work:
    given = list(actions)
    preloads = [each.image_preload for each in given if each.image_preload]
    customs = [each.customized_action for each in given if each.customized_action]
    volumes: dict[str, Json] = {}
    clashes = []
    for volume in (volume for custom in customs for volume in custom.volumes):
        name = str(volume.get("name"))
        if volumes.setdefault(name, volume) != volume:
            clashes.append(name)
    contents = (
        _distinct(image for preload in preloads for image in preload.images),
        _distinct(secret.name for preload in preloads for secret in preload.pull_secrets),
        _distinct(container | {"name": ""} for custom in customs for container in custom.containers),
        list(volumes.values()),
    )
    account = "" if customs else max((each.service_account_name for each in preloads), default="")
    return Work(*contents, clashes, digest((*contents, account) if account else contents), account)


def pod_name(warmup: Warmup, node: str, work: Work, attempt: int) -> str:
    """The same for the same attempt, so that a crash cannot start one twice."""
    stem = warmup.metadata.name[:40].rstrip("-.")
    return f"{stem}-{digest((warmup.metadata.uid, node, work.digest))}-{attempt}"


def pod(warmup: Warmup, node: str, work: Work, attempt: int) -> Json:
    preloads = [
        {
            "name": f"{_PRELOAD}{index}",
            "image": image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["sh", "-c", "exit 0"],
            "securityContext": _UNPRIVILEGED,
        }
        for index, image in enumerate(work.images)
    ]
    customs = [
        each | {"name": f"custom-{index}"} for index, each in enumerate(work.containers, len(preloads))
    ]
    # By the node's name, which its hostname label need not equal.
    on_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_node]}}
    pod_labels = {
        labels.WARMUP_NAME: warmup.metadata.name,
        labels.WARMUP_UID: warmup.metadata.uid,
        labels.WARMUP_NODE: node,
    }
    return {
        "metadata": {
            "name": pod_name(warmup, node, work, attempt),
            "namespace": warmup.metadata.namespace,
            "labels": {key: value for key, value in pod_labels.items() if len(value) <= MAX_DNS_LABEL},
            "ownerReferences": [warmup.as_owner()],
        },
        "spec": {
            "restartPolicy": "Never",
            "affinity": {"nodeAffinity": required},
            "tolerations": warmup.spec.tolerations,
            "imagePullSecrets": [{"name": name} for name in work.pull_secrets],
            "containers": preloads + customs,
            "volumes": work.volumes,
            **({} if customs else {"automountServiceAccountToken": False}),
            **({"serviceAccountName": work.service_account} if work.service_account else {}),
        },
    }


def state_of(pod: Pod, now: datetime) -> AttemptState:
    """An image counts as preloaded once it is on the node, even if it has no `sh` to run."""
    containers = pod.status.container_statuses
    remaining = [container for container in containers if not _is_done(container)]
    if pod.status.phase == "Succeeded" or (containers and not remaining):
        return AttemptState(succeeded=True)
    timed_out = now >= gives_up_at(pod, now)
    for container in remaining:
        if ended := container.state.terminated:
            why = f"container {container.name} exited with {ended.exit_code} ({ended.reason})"
            return AttemptState(failed=True, why=why)
    if pod.finished:
        return AttemptState(failed=True, why=pod.status.message or pod.status.reason or "the pod failed")
    for container in remaining:
        waiting = container.state.waiting
        if waiting and waiting.reason in _CANNOT_START:
            why = f"{waiting.reason} for {container.image}"
            return AttemptState(failed=timed_out or waiting.reason in PULL_IS_IMPOSSIBLE, why=why)
    scheduled = pod.status.condition("PodScheduled")
    if scheduled and scheduled.status == "False":
        return AttemptState(failed=timed_out, why=f"unschedulable: {scheduled.message}")
    return AttemptState()


def gives_up_at(pod: Pod, now: datetime) -> datetime:
    return (pod.metadata.creation_timestamp or now) + ATTEMPT_TIMEOUT


def _is_done(container: ContainerStatus) -> bool:
    state = container.state
    if not container.name.startswith(_PRELOAD):
        return state.terminated is not None and state.terminated.exit_code == 0
    # Not `terminated` as such: an evicted pod's containers end without ever having been pulled.
    return bool(container.image_id or (state.waiting and state.waiting.reason in _PULLED))


def _distinct(items: Iterable[Item]) -> list[Item]:
    return list({digest(item): item for item in items}.values())
