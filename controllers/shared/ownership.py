"""Whose an object is, when its owner reference is missing or names an object that has gone."""

from understudy.controllers.api import labels, names
from understudy.controllers.api.core import ControllerRevision, Pod
from understudy.runtime.objects import Key, Object
from understudy.runtime.work.children import WRITTEN_KEYS


def former_group(obj: Object) -> list[Key]:
    """The group whose marks an object with no controller carries. A name is never enough."""
    meta = obj.metadata
    if obj.controller or not (group := meta.labels.get(labels.GROUP_NAME)):
        return []
    if isinstance(obj, ControllerRevision):
        is_ours = meta.name == f"{group}-{meta.labels.get(labels.GROUP_REVISION)}-{obj.revision}"
    else:
        has_our_mark = (labels.INCARNATION if isinstance(obj, Pod) else WRITTEN_KEYS) in meta.annotations
        is_ours = has_our_mark and meta.labels.get(labels.GROUP_UID) == names.group_hash(
            meta.namespace, group
        )
    # A copy that someone made to debug with has our marks too, but not a name that we would give.
    if isinstance(obj, Pod):
        is_ours &= names.is_pod_of(meta.name, meta.labels)
    return [Key(meta.namespace, group)] if is_ours else []


def is_left_by_predecessor(holder: Object | None, claimant: Object) -> bool:
    """Whether `holder`, which is not the claimant's, belongs to a deleted object of the claimant's name.

    The garbage collector will remove it, so nobody has to act.
    """
    owner = holder.controller if holder else None
    return owner is not None and (owner.kind, owner.name) == (claimant.resource.kind, claimant.metadata.name)
