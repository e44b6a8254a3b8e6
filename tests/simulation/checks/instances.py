"""Pods and instances as they really are. A pod belongs where it was created, whatever its labels say."""

import math
from datetime import datetime

from tests.simulation.checks.terms import MATCHED
from tests.simulation.workload import RELEASE
from tests.simulation.world.cluster import conditions_of, is_finished, node_of
from understudy.controllers.api import labels
from understudy.runtime.testing.fake.virtual_time import EPOCH

# The stored formats of docs/rollouts.md.
SIZE = "understudy.dev/instance-size"
SPARE_FOR = "understudy.dev/spare-for"
SPARE_OF = "understudy.dev/spare-of"
RELEASED = "understudy.dev/released"


def seconds_of(timestamp):
    return (datetime.fromisoformat(timestamp) - EPOCH).total_seconds()


class Pod:
    def __init__(self, stored):
        given = stored.meta["labels"]
        self.name = stored.key.name
        self.uid = stored.meta["uid"]
        self.component = given[labels.COMPONENT_NAME]
        self.is_lead = labels.INSTANCE_LEAD in given
        self.matched = given.get(labels.MATCHED_REVISION, "")
        self.size = int(stored.meta["annotations"][SIZE])
        self.gates = [gate["conditionType"] for gate in stored.body["spec"].get("readinessGates", ())]
        self.edits = {}
        """The labels that a meddler has set or removed, and that are still so."""
        self.has_run = self.has_been_ready = False
        self.working_since = math.inf
        """Since when its containers have been ready."""
        self.offered_until = -math.inf
        """When it stopped being Ready or was deleted, so that no more requests came."""
        self.last_ready_container = None
        self.is_cut_off = False
        """Its Node is marked unreachable or has been deleted, so that its status means nothing."""
        self.born = math.inf
        self.stored = stored

    def update(self, stored, now, by_meddler):
        meta, status = stored.meta, stored.body["status"]
        given, before = meta.get("labels", {}), self.stored.meta.get("labels", {})
        if by_meddler:
            self.edits |= {key: given.get(key) for key in before if given.get(key) != before[key]}
        if self.edits:
            self.edits = {key: value for key, value in self.edits.items() if given.get(key) == value}
        self.stored, self.born = stored, min(self.born, now)
        self.tampered = bool(self.edits) or "ownerReferences" not in meta
        self.release = given.get(RELEASE) + MATCHED * bool(self.matched)
        self.released = RELEASED in given
        self.spare_of = meta["annotations"].get(SPARE_OF) if SPARE_FOR in given else None
        self.node = node_of(stored)
        self.deleting = stored.deleting
        self.live = not self.deleting and not is_finished(stored)

        self.conditions = conditions_of(stored)
        true = {type for type, each in self.conditions.items() if each["status"] == "True"}
        self.ready = self.live and "Ready" in true
        self.gates_open = true.issuperset(self.gates)
        self.containers_ready = self.live and "ContainersReady" in true
        running = [each["image"] for each in status.get("containerStatuses", ())]
        self.runs_its_spec = running == [each["image"] for each in stored.body["spec"]["containers"]]
        self.has_run |= self.containers_ready
        self.has_been_ready |= self.ready
        self.container = next((each.get("containerID") for each in status.get("containerStatuses", ())), None)
        self.working_since = min(self.working_since, now) if "ContainersReady" in true else math.inf
        self.offered_until = math.inf if self.ready else min(self.offered_until, now)
        if self.ready:
            self.last_ready_container = self.container

    @property
    def engine(self):
        return self.stored.body["spec"]["containers"][0]


class Instance:
    def __init__(self, name, ordinal, role):
        self.role = role
        self.name = name
        self.ordinal = ordinal
        """None if stateless."""
        self.pods = {}
        self.matched = ""
        self.update()
        self.tampered_at = -math.inf

    def update(self):
        pods = self.pods.values()
        self.live = live = [pod for pod in pods if pod.live]
        self.whole = bool(live) and len(live) >= max(pod.size for pod in live)
        self.tampered = any(pod.tampered for pod in pods)
        self.released = any(pod.released for pod in live)
        self.spare_of = next((pod.spare_of for pod in live if pod.spare_of), None)
        self.leader = next((pod for pod in pods if pod.is_lead), None)
        self.matched = next((pod.matched for pod in live), self.matched)
        self.releases = {pod.release for pod in live}
        self.release = live[0].release if len(self.releases) == 1 else None
        self.ready = self.whole and all(pod.ready and not pod.is_cut_off for pod in live)
        """As the pods' conditions have it, which can be a moment behind their gates and images."""
        self.serving = self.ready and all(pod.gates_open and pod.runs_its_spec for pod in live)
        self.counts = self.serving and not self.released
        """Towards the budget. A drainer may take a released instance at any moment."""

    def is_beyond(self, replicas):
        return self.ordinal is not None and max(self.role.ranks(self.ordinal)) >= replicas

    def is_within(self, replicas):
        """A stateless instance is neither within nor beyond."""
        return self.ordinal is not None and max(self.role.ranks(self.ordinal)) < replicas

    def may_be_within(self, replicas):
        """The same, unless it is unsure which ordinals the operator has given the role."""
        return self.ordinal is not None and min(self.role.ranks(self.ordinal)) < replicas

    @property
    def place(self):
        return self.spare_of or self.name

    @property
    def ready_since(self):
        return max(seconds_of(pod.conditions["Ready"]["lastTransitionTime"]) for pod in self.live)
