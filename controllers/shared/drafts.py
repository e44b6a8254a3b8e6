"""Tells the owner of an object that uses a field which we do not serve."""

from collections.abc import Sequence

from understudy.controllers.api import drafts
from understudy.runtime.context import Context
from understudy.runtime.objects import Object
from understudy.runtime.work.conditions import LONGEST_MESSAGE, status_of


async def report_drafts(ctx: Context, obj: Object, used: Sequence[Object] = ()) -> None:
    """It also speaks for the objects that it has `used`, which have no status. They get an Event."""
    found = [_describe(each) for each in drafts.used_by(obj)]
    theirs = [(other, _describe(each)) for other in used for each in drafts.used_by(other)]
    found += (f"{other.resource.kind} {other.metadata.name}: {text}" for other, text in theirs)
    stored = status_of(obj).condition(drafts.FIELDS_IGNORED)
    if not found and stored is None:
        return
    message = " | ".join(found)[:LONGEST_MESSAGE]
    await ctx.set_condition(
        obj, drafts.FIELDS_IGNORED, bool(found), drafts.REASON if found else "AsExpected", message
    )
    if found and (stored is None or stored.message != message):
        for about, text in ((obj, message), *theirs):
            ctx.event(about, drafts.REASON, text, warning=True)


def _describe(draft: drafts.Draft) -> str:
    field = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in draft.path)
    return f"{field[1:]}: {draft.message}; {draft.instead}"
