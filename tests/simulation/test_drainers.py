"""Every modelled drainer, on random fleets of Deployments, Rollouts and groups with finite GPUs.

Some workloads share a PDB, and are rolled during the drain.
DRAINER_SEEDS=0:100 runs each on that many.
"""

import asyncio
import math
import os
import random
from collections import Counter

import anyio
import pytest

from tests.simulation.fleets import random_site
from tests.support import budget, deployment, is_serving
from tests.support.drains import ENABLED
from tests.support.fleets import KIND, gpu_template
from tests.support.replica_sets import replica_set_of
from understudy.controllers.api import labels
from understudy.controllers.api.core import Pod
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.surge import HELD_FROM, OPT_IN, RELEASED, SPARE_FOR, Surge
from understudy.runtime.testing import drainers

MINUTE = 60
SEEDS = range(*map(int, os.environ.get("DRAINER_SEEDS", "1:2").split(":")))


def handler(here):
    return drainers.TerminationHandler(here.api.as_user(drainers.TerminationHandler.USER))


async def interrupt(here, node, taints):
    held_to_the_end = [
        pod["metadata"]["name"]
        for pod in await handler(here).interrupt(node, taints=taints)
        if workload_of(pod["metadata"]) in opted_in(here)
    ]
    assert held_to_the_end == []


async def ask_once_for_each(here, node):
    for pod in await drainers.OneShot(here.api).pods_on(node):
        await drainers.OneShot(here.api).evict(pod)


async def restart_each(here, node):
    await asyncio.gather(*map(drainers.ArgoRollouts(here.api).restart, here.objects.names("replicasets")))


# What each does to a node, and for how many seconds a workload's promise must hold.
DRAINERS = {
    "kubectl": (lambda here, node: drainers.Kubectl(here.api).drain(node, 5 * MINUTE), None),
    "eks": (lambda here, node: drainers.Eks(here.api).upgrade(node), None),
    "aks": (lambda here, node: drainers.Aks(here.api).upgrade(node), None),
    "gke": (lambda here, node: drainers.Gke(here.api).upgrade(node), None),
    "cluster-autoscaler": (lambda here, node: drainers.ClusterAutoscaler(here.api).scale_down(node, 2), None),
    "karpenter-consolidation": (lambda here, node: drainers.Karpenter(here.api).consolidate(node), None),
    "karpenter-expiry": (lambda here, node: drainers.Karpenter(here.api).terminate(node, 5 * MINUTE), 265),
    "spot": (lambda here, node: interrupt(here, node, False), 79),
    "spot-with-taint": (lambda here, node: interrupt(here, node, True), 79),
    "rebalance": (lambda here, node: handler(here).recommend_rebalance(node, taints=True), None),
    "one-shot": (ask_once_for_each, None),
    "argo-rollouts": (restart_each, None),
}


SHARED = "shared"
TIER = {"tier": SHARED}


async def add_sharers(here, dice):
    """Single pods under one PDB. Some are a Deployment's, and some a Rollout's. Returns their templates."""
    made, count = [], dice.randint(2, 4)
    for name in (f"s{index}" for index in range(count)):
        wanted = deployment(name)
        wanted["spec"]["template"] = gpu_template(dice.choice([0, 0, 1]), {"app": name} | TIER)
        replica_set = replica_set_of(here.objects.create(wanted))
        if dice.random() < 0.5:
            here.objects.delete("deployments", name)
            rollout = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": name, "uid": name}
            replica_set["metadata"]["ownerReferences"] = [rollout | {"controller": True}]
            replica_set["metadata"]["annotations"] = {"rollout.argoproj.io/desired-replicas": "1"}
        here.objects.create(replica_set)
        made.append(replica_set)
    least = count - (dice.random() < 0.3)
    await here.apply(budget(SHARED, ENABLED, minAvailable=least, selector={"matchLabels": TIER}))
    return made


async def roll(here, old, after, soak):
    """A rollout with `maxUnavailable: 0`: the old pod goes once the new one has been Ready for `soak`."""

    def is_up():
        pods = (pod for pod in here.world.cluster.list("pods") if pod.key.name.startswith(name))
        return any(is_serving(pod.body) and HELD_FROM not in pod.meta.get("annotations", ()) for pod in pods)

    await anyio.sleep(after)
    name = f"{old['metadata']['name']}-next"
    here.objects.create(old | {"metadata": old["metadata"] | {"name": name}})
    while True:
        was_up = is_up()
        await anyio.sleep(soak)
        if was_up and is_up():
            return here.objects.patch("replicasets", old["metadata"]["name"], {"spec": {"replicas": 0}})


def workload_of(metadata):
    given = metadata["labels"]
    return given.get(labels.GROUP_NAME) or given.get("tier") or given["app"]


def opted_in(here):
    found = (each for kind in ("deployments", "rolebasedgroups") for each in here.objects.list(kind))
    return {
        SHARED,
        *(each["metadata"]["name"] for each in found if OPT_IN in each["metadata"].get("annotations", ())),
    }


def serving(here):
    """By workload: its serving pods, or whole instances."""
    pods = Counter()
    for pod in here.world.cluster.list("pods"):
        given, size = (
            pod.meta["labels"],
            int(pod.meta.get("annotations", {}).get("understudy.dev/instance-size", 1)),
        )
        unit = given.get(labels.INSTANCE_NAME, pod.key.name)
        pods[workload_of(pod.meta), unit, size] += is_serving(pod.body)
    return Counter(workload for (workload, _, size), count in pods.items() if count == size)


def promises(here):
    """By workload: how many must keep serving, if as many do now."""
    least = {SHARED: here.objects.get("poddisruptionbudgets", SHARED)["spec"]["minAvailable"]}
    for each in here.objects.list("deployments"):
        if each["metadata"].get("annotations", {}).get(OPT_IN) == "always":
            least[each["metadata"]["name"]] = each["spec"]["replicas"]
        elif own := here.objects.find("poddisruptionbudgets", each["metadata"]["name"]):
            least[each["metadata"]["name"]] = own["spec"]["minAvailable"]
    for group in here.objects.list(RoleBasedGroup):
        (role,) = group.spec.roles
        if OPT_IN in group.metadata.annotations:
            least[group.key.name] = max(1, role.replicas - role.rolling_update.unavailable)
    return Counter(least) & serving(here)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("drainer", DRAINERS)
async def test_no_workload_falls_below_its_promise_and_no_extra_pod_outlives_its_cause(drainer, seed):
    act, holds_for = DRAINERS[drainer]
    async with random_site(f"{drainer}-{seed}", webhook=True, start=(2, 40, 150)[seed % 3]) as (here, node):
        dice = random.Random(f"{drainer}-{seed}")
        sharers = await add_sharers(here, dice)
        cluster, promised, broken = here.world.cluster, promises(here), []
        pods, until = len(cluster.list("pods")), math.inf

        def check(*_):
            if cluster.now < until and (short := promised - serving(here)):
                broken.append((cluster.now, short))

        cluster.on("pods", check)
        rollouts = asyncio.gather(
            *(
                roll(here, each, dice.choice([0, 3, 20]), dice.choice([7, 30]))
                for each in sharers
                if dice.random() < 0.5
            )
        )
        await anyio.sleep(dice.choice([0, here.world.start * 1.7]))
        until = cluster.now + (holds_for or 24 * 60 * MINUTE)
        with anyio.move_on_after(16 * MINUTE):
            await act(here, node)
        await anyio.sleep(1)
        if cluster.get("nodes", node):
            here.objects.patch("nodes", node, {"spec": {"unschedulable": False, "taints": []}})
        here.world.nodes.add(1000)
        here.objects.patch("nodes", here.world.nodes.names()[-1], {"metadata": {"labels": {KIND: "a"}}})
        await anyio.sleep(35 * MINUTE)

        assert (broken, rollouts.done()) == ([], True)
        left = here.objects.list(Pod)
        marks = {HELD_FROM, RELEASED, SPARE_FOR}
        assert [
            pod.key.name for pod in left if marks & {*pod.metadata.labels, *pod.metadata.annotations}
        ] == []
        assert (len(left), all(each.finished for each in here.objects.list(Surge))) == (pods, True)
