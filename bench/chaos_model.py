"""What a chaos run has asked of one group, and so exactly which pods may ever have been made for it."""

import random
from collections import Counter
from dataclasses import dataclass, field, replace

from understudy.runtime.objects import Json
from understudy.runtime.testing.recorder import is_serving

INSTANCE_SIZE = 2


@dataclass
class RoleModel:
    name: str
    replicas: int
    has_workers: bool
    variable: int = 1
    image: int = 1

    def container(self) -> Json:
        env = [{"name": "VERSION", "value": str(self.variable)}]
        return {"name": "main", "image": f"engine:{self.image}", "env": env}

    def manifest(self) -> Json:
        pattern = {"template": {"spec": {"containers": [self.container()]}}}
        role = {"name": self.name, "replicas": self.replicas}
        if not self.has_workers:
            return role | {"dependencies": ["prefill", "decode"], "standalonePattern": pattern}
        instances = {"size": INSTANCE_SIZE, "restartPolicyConfig": {"baseDelaySeconds": 0}}
        return role | {"leaderWorkerPattern": pattern | instances}

    def instances(self, group: str) -> list[list[str]]:
        """Each instance's pod names."""
        names = (f"{group}-{self.name}-{index}" for index in range(self.replicas))
        return [[f"{n}-{i}" for i in range(INSTANCE_SIZE)] if self.has_workers else [n] for n in names]

    def pods(self, group: str) -> set[str]:
        return {pod for instance in self.instances(group) for pod in instance}


@dataclass
class GroupModel:
    """One change is under way at a time, so that its outcome is exact."""

    name: str
    roles: list[RoleModel] = field(default_factory=list)
    """Empty while the group is deleted."""
    creations: Counter[str] = field(default_factory=Counter)
    """By pod name, how many times it is due to have been created."""
    _kept: dict[str, str] = field(default_factory=dict)
    _doomed: set[str] = field(default_factory=set)

    def manifest(self) -> Json:
        return {
            "apiVersion": "workloads.x-k8s.io/v1alpha2",
            "kind": "RoleBasedGroup",
            "metadata": {"name": self.name},
            "spec": {"roles": [role.manifest() for role in self.roles]},
        }

    def create(self) -> None:
        self.roles = [
            RoleModel("prefill", 2, True),
            RoleModel("decode", 2, True),
            RoleModel("router", 1, False),
        ]
        self.creations.update(list(self._wanted()))

    def delete(self) -> None:
        self.roles = []
        self._kept.clear()

    def scale(self, role: RoleModel, replicas: int) -> None:
        before = role.pods(self.name)
        role.replicas = replicas
        self.creations.update(role.pods(self.name) - before)
        for pod in before - role.pods(self.name):
            del self._kept[pod]

    def change_variable(self, role: RoleModel) -> None:
        role.variable += 1
        self._start_extra(role)
        self._replace(role.pods(self.name))

    def change_image(self, role: RoleModel) -> None:
        role.image += 1  # In place, so no pod is replaced.
        self._start_extra(role)

    def lose_pod(self, role: RoleModel, dice: random.Random) -> str:
        """Picks the victim. Its whole instance is due to be rebuilt."""
        instance = dice.choice(role.instances(self.name))
        self._replace(set(instance))
        return dice.choice(instance)

    def unfinished(self, pods: list[Json]) -> str | None:
        """Why these pods are not yet what was asked for."""
        wanted, live = self._wanted(), {pod["metadata"]["name"]: pod for pod in pods}
        if odd := live.keys() ^ wanted.keys():
            return f"missing or left over: {sorted(odd)}"
        for name, pod in live.items():
            if pod["metadata"]["uid"] in self._doomed or not is_serving(pod):
                return f"{name} is not replaced or not Ready"
            container, running = pod["spec"]["containers"][0], pod["status"]["containerStatuses"][0]
            if running["image"] != wanted[name]["image"] or wanted[name]["env"][0] not in container["env"]:
                return f"{name} is out of date"
        return None

    def accept(self, pods: list[Json]) -> list[str]:
        """Notes the finished state. Returns the pods that were replaced for no reason."""
        uids = {pod["metadata"]["name"]: pod["metadata"]["uid"] for pod in pods}
        replaced = [name for name, uid in self._kept.items() if uids[name] != uid]
        self._kept, self._doomed = uids, set()
        return replaced

    def _start_extra(self, role: RoleModel) -> None:
        """A role of one has a second instance while it rolls."""
        if role.replicas == 1:
            self.creations.update(replace(role, replicas=2).instances(self.name)[1])

    def _replace(self, pods: set[str]) -> None:
        self.creations.update(pods)
        self._doomed |= {self._kept.pop(pod) for pod in pods}

    def _wanted(self) -> dict[str, Json]:
        return {pod: role.container() for role in self.roles for pod in role.pods(self.name)}
