"""The labels, annotations and readiness gates of a RoleBasedGroup and its pods."""

from understudy.runtime.schema import DNS_LABEL

_NAME = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
DOMAIN = rf"{DNS_LABEL[1:-1]}(\.{DNS_LABEL[1:-1]})*"
LABEL_KEY = rf"({DOMAIN}/)?{_NAME}"
LABEL_VALUE = rf"({_NAME})?"

PREFIX = "rbg.workloads.x-k8s.io/"
OLD_PREFIX = "rolebasedgroup.workloads.x-k8s.io/"
OWN_PREFIX = "understudy.dev/"

# Labels.
GROUP_NAME = PREFIX + "group-name"
GROUP_UID = PREFIX + "group-uid"
"""Despite its name, a hash of the group's namespace and name: see `names.group_hash`."""
GROUP_REVISION = PREFIX + "group-revision"
GROUP_UNIQUE_HASH = PREFIX + "group-unique-hash"
GROUPSET_NAME = PREFIX + "groupset-name"
GROUPSET_INDEX = PREFIX + "groupset-index"
ROLE_NAME = PREFIX + "role-name"
INSTANCE_NAME = PREFIX + "role-instance-name"
INSTANCE_INDEX = PREFIX + "role-instance-index"
COMPONENT_NAME = PREFIX + "component-name"
COMPONENT_ID = PREFIX + "component-id"
COMPONENT_INDEX = PREFIX + "component-index"
COMPONENT_SIZE = PREFIX + "component-size"
STATEFUL_POD_NAME = "statefulset.kubernetes.io/pod-name"
REVISION = "controller-revision-hash"
INSTANCE_LEAD = OWN_PREFIX + "instance-lead"
"""Is `"true"` on exactly one pod of each instance, so that a selector can count instances."""
SET_LEAD = OWN_PREFIX + "set-lead"
"""The name of a set, on exactly one pod of each of its groups, so that a selector can count groups."""
MATCHED_REVISION = OWN_PREFIX + "matched-revision"
"""The revision that the roles of a `matchRevisions` rule share. It never changes on a live pod.

An annotation repeats it, which shows when someone has edited the label.
"""

# Annotations on a group.
EXCLUSIVE_TOPOLOGY = PREFIX + "group-exclusive-topology"
GANG = PREFIX + "group-gang-scheduling"
GANG_TIMEOUT = PREFIX + "group-gang-scheduling-timeout"
GANG_VOLCANO_QUEUE = PREFIX + "group-gang-scheduling-volcano-queue"
GANG_VOLCANO_PRIORITY = PREFIX + "group-gang-scheduling-volcano-priority"
DISCOVERY_VERSION = PREFIX + "discovery-config-version"
DISCOVERY_MODE = PREFIX + "discovery-config-mode"

# Annotations on a role.
WORKLOAD_TYPE = PREFIX + "role-workload-type"
INSTANCE_PATTERN = PREFIX + "role-instance-pattern"
EXCLUDED_ORDINALS = PREFIX + "excluded-ordinals"
INSTANCE_GANG = PREFIX + "role-instance-gang-scheduling"
INPLACE_SCHEDULING = PREFIX + "role-inplace-scheduling"
INPLACE_GRANULARITY = PREFIX + "role-inplace-scheduling-granularity"
INPLACE_AVOID = PREFIX + "role-inplace-scheduling-avoid"

# Annotations on a pod template or a component.
RESTART_TRIGGER_POLICY = PREFIX + "restart-trigger-policy"
DISABLE_EXCLUSIVE = PREFIX + "role-disable-exclusive"
PORT_ALLOCATOR = OLD_PREFIX + "port-allocator"
COMPONENT_DISCOVERY = OLD_PREFIX + "component-discovery"
COMPONENT_DEPENDS_ON = OLD_PREFIX + "component-depends-on"

# Annotations that we write.
ROLE_SIZE = PREFIX + "role-size"
PORTS = OWN_PREFIX + "ports"
"""On a pod: the allocated ports that it listens on or was told of, as JSON."""

INCARNATION = OWN_PREFIX + "incarnation"
"""On a pod: goes up by one with each rebuild of its instance."""
INSTANCE_SIZE = OWN_PREFIX + "instance-size"
"""On a pod: how many pods its instance has when it is whole."""

KEPT_FILE = OWN_PREFIX + "lists-deprecated-roles"
"""On a discovery file from upstream's operator: it also serves roles that we do not run."""

# Readiness gates.
INSTANCE_READY_GATE = "InstancePodReady"
IN_PLACE_READY_GATE = "InPlaceUpdateReady"
GATES = (INSTANCE_READY_GATE, IN_PLACE_READY_GATE)

# A label on nodes.
HOSTNAME = "kubernetes.io/hostname"

# Labels on a warmup's pods.
WARMUP_NAME = "workloads.x-k8s.io/warmup-name"
WARMUP_UID = "workloads.x-k8s.io/warmup-uid"
WARMUP_NODE = "workloads.x-k8s.io/node-name"


def feature_annotations(annotations: dict[str, str]) -> dict[str, str]:
    """Those of a group's annotations that change its behaviour, though editing them is no new generation."""
    return {key: value for key, value in annotations.items() if key.startswith((PREFIX, OLD_PREFIX))}
