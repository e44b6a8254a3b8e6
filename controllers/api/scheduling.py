"""The parts of a pod and of a node that decide where the pod can run."""

from msgspec import field
from msgspec.structs import replace

from understudy.runtime.objects import Meta, Model
from understudy.runtime.selectors import LabelSelector, Requirement

Quantities = dict[str, str | float]

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Unread(Model, frozen=True):
    """An entry of which only the presence matters."""


class Resources(Model, frozen=True):
    requests: Quantities = {}
    limits: Quantities = {}
    claims: tuple[Unread, ...] = ()

    @property
    def has_device(self) -> bool:
        """A GPU or the like, by a claim or as an extended resource, whose name always has a domain."""
        return bool(self.claims) or any(
            "/" in name and str(count) != "0" for name, count in self.limits.items()
        )


class ContainerPort(Model, frozen=True):
    host_port: int = 0


class Taint(Model, frozen=True):
    key: str
    value: str = ""
    effect: str = ""


class Toleration(Model, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.effect in ("", taint.effect)
            and (self.operator == "Exists" or self.value == taint.value)
        )


class NodeTerm(Model, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Model, frozen=True):
    node_selector_terms: tuple[NodeTerm, ...] = ()


class NodePreference(Model, frozen=True):
    weight: int
    preference: NodeTerm


class NodeAffinity(Model, frozen=True):
    required: NodeSelector | None = field(name=_REQUIRED, default=None)
    preferred: tuple[NodePreference, ...] = field(name=_PREFERRED, default=())
    """The cache keeps them only while we may have to add one."""


class PodTerm(Model, frozen=True):
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None

    def may_select(self, own_namespace: str, pod: Meta) -> bool:
        """A namespace selector is taken to match."""
        is_in_scope = self.namespace_selector is not None or pod.namespace in (
            self.namespaces or [own_namespace]
        )
        return is_in_scope and self.label_selector is not None and self.label_selector.matches(pod.labels)


class PodAffinity(Model, frozen=True):
    required: tuple[PodTerm, ...] = field(name=_REQUIRED, default=())


class Affinity(Model, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()

    def only_required(self) -> "Affinity":
        """A preference never keeps a pod from running."""
        if not self.node_affinity.preferred:
            return self
        return replace(self, node_affinity=NodeAffinity(self.node_affinity.required))


class SchedulingGate(Model, frozen=True):
    name: str


class SpreadConstraint(Model, frozen=True):
    when_unsatisfiable: str = ""
