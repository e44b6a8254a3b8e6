"""Whose an object is, when its owner reference is missing or names an object that has gone."""

from collections.abc import Sequence

from understudy.controllers.api import labels, names
from understudy.controllers.api.core import ControllerRevision, Pod
from understudy.runtime.cache.store import Index
from understudy.runtime.context import Context
from understudy.runtime.objects import Json, Key, Object
from understudy.runtime.work.children import WRITTEN_KEYS

_NAMES_SHOWN = 50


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


ORPHANED_PODS = Index(Pod, former_group)


def is_orphaned_copy(stored: Object, wanted: Object, *marks: str) -> bool:
    """Whether we made `stored` for an owner that it has lost, going by the labels `marks` of `wanted`."""
    found = stored.metadata
    is_marked = all(found.labels.get(key) == wanted.metadata.labels[key] for key in marks)
    return is_marked and WRITTEN_KEYS in found.annotations and not (stored.controller or stored.deleting)


def with_owner(orphan: Object, owner: Object) -> Json:
    """The patch that takes an orphan back."""
    others = [each for each in orphan.metadata.owner_references if each.uid != owner.metadata.uid]
    return {"metadata": {"ownerReferences": [*others, owner.as_owner()]}}


async def take_back(ctx: Context, orphan: Object, owner: Object) -> None:
    """Unless the owner is being deleted with `--cascade=orphan`, which its watch may have yet to show."""
    live = await ctx.client.get(type(owner), owner.key)
    if live and not live.deleting and live.metadata.uid == owner.metadata.uid:
        await ctx.client.patch(orphan, with_owner(orphan, owner), if_unchanged=True)


def is_left_by_predecessor(holder: Object | None, claimant: Object) -> bool:
    """Whether `holder`, which is not the claimant's, belongs to a deleted object of the claimant's name.

    The garbage collector will remove it, so nobody has to act.
    """
    owner = holder.controller if holder else None
    return owner is not None and (owner.kind, owner.name) == (claimant.resource.kind, claimant.metadata.name)


def and_the_rest(taken: Sequence[str]) -> str:
    """Ends a message about the first of the taken names."""
    more = f" and {len(taken) - _NAMES_SHOWN} more" if len(taken) > _NAMES_SHOWN else ""
    return f"; also taken: {', '.join(taken[1:_NAMES_SHOWN])}{more}" if taken[1:] else ""
