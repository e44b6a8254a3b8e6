"""`understudy rollout ACTION NAME`"""

import argparse
import sys
from typing import TYPE_CHECKING

from understudy.commands import options
from understudy.controllers.api.durations import format_duration
from understudy.printing import one_line, table, use_utf8
from understudy.runtime.host import flags

if TYPE_CHECKING:
    from understudy.controllers.api.group import RoleBasedGroup
    from understudy.runtime.kube.client import Client
    from understudy.targets import Target

ACTIONS = {
    "status": "follow the rollout; exit 0 when it is done, 1 if it stalls",
    "history": "list the revisions that are kept",
    "diff": "show what the latest release changes",
    "undo": "go back to an earlier revision, keeping the replica counts",
    "pause": "hold the rollout of every role; healing and scaling go on",
    "resume": "go on with a paused rollout",
    "restart": "replace pods gracefully, within each role's budget",
}
_POLL_SECONDS = 0.5


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    parsers = [actions.add_parser(name, help=summary) for name, summary in ACTIONS.items()]
    for each, action in zip(
        parsers, (_status, _history, _diff, _undo, _pause, _resume, _restart), strict=True
    ):
        each.set_defaults(action=action)
        options.add_target(each)
    status, history, diff, undo, _, _, restart = parsers
    status.add_argument(
        "--no-watch", action="store_true", help="print where it stands, and exit 1 unless done"
    )
    status.add_argument(
        "--timeout", type=options.duration, metavar="DURATION", help="give up after this, such as 10m"
    )
    history.add_argument("--revision", type=flags.count, metavar="N", help="print that revision's spec")
    diff.add_argument(
        "--revision", type=flags.count, metavar="N", help="from this; default: the previous one"
    )
    diff.add_argument("--to-revision", type=flags.count, metavar="N", help="default: the present spec")
    options.add_part(restart)
    restart.add_argument("--cancel", action="store_true", help="call off what is left of every restart")
    undo.add_argument("--to-revision", type=flags.count, metavar="N", help="default: the previous one")
    undo.add_argument("--dry-run", action="store_true", help="print a diff of the spec, and change nothing")


async def run(args: argparse.Namespace) -> int:
    async with options.connect(args) as connection:
        prefer_group = args.action in (_status, _history, _diff, _undo)
        target = await options.find_target(connection, args, prefer_group=prefer_group)
        code: int = await args.action(connection.client, target, args)
    return code


async def _status(client: "Client", target: "Target", args: argparse.Namespace) -> int:
    import anyio

    from understudy import rollouts, targets
    from understudy.runtime.errors import SetupError

    shown = None
    with anyio.move_on_after(args.timeout.total_seconds() if args.timeout else None):
        while True:
            state, line = rollouts.standing(target)
            if state is rollouts.State.STALLED:
                raise SetupError(one_line(line))
            if line != shown:
                print(one_line(shown := line), flush=True)
            if state is rollouts.State.DONE or args.no_watch:
                return int(state is not rollouts.State.DONE)
            await anyio.sleep(_POLL_SECONDS)
            target = await targets.read_again(client, target)
    raise SetupError(f"{target.metadata.name} has not rolled out after {format_duration(args.timeout)}")


async def _history(client: "Client", target: "Target", args: argparse.Namespace) -> int:
    import yaml

    from understudy import rollouts

    found = await rollouts.history(client, _as_group(target))
    if args.revision:
        print(yaml.safe_dump(rollouts.pick(found, args.revision).spec, sort_keys=False), end="")
    elif not found:
        print(f"{target.metadata.name} has no revisions yet.", file=sys.stderr)
    else:
        rows = [
            [
                f"{each.number}{' (current)' if each.is_current else ''}",
                each.hash,
                f"{each.created:%Y-%m-%d %H:%M:%S}",
                each.changes,
            ]
            for each in found
        ]
        print(table([["REVISION", "HASH", "CREATED (UTC)", "CHANGED"], *rows]))
    return 0


async def _diff(client: "Client", target: "Target", args: argparse.Namespace) -> int:
    from understudy import rollouts

    use_utf8()
    if lines := await rollouts.diff(client, target, args.revision, args.to_revision):
        print(*map(one_line, lines), sep="\n")
    else:
        print("Their roles and templates are the same.", file=sys.stderr)
    return 0


async def _undo(client: "Client", target: "Target", args: argparse.Namespace) -> int:
    from understudy import rollouts, targets
    from understudy.controllers.api import controls

    group, name = _as_group(target), target.metadata.name
    revision = rollouts.undo_target(group, await rollouts.history(client, group), args.to_revision)
    if revision is None:
        print(f"{name} is at revision {args.to_revision} already")
        return 0
    if args.dry_run:
        print(f"{name} would go back to revision {revision.number} (dry run)")
        details = [*rollouts.role_changes(group, revision), *rollouts.undo_diff(group, revision)]
    else:
        await rollouts.undo(client, group, revision)
        print(f"{name} is going back to revision {revision.number}")
        details = list(rollouts.role_changes(group, revision))
        if controls.is_paused(group):
            details.append(f"No pod changes until: {targets.command_for(group, 'rollout resume')}")
        details.append(targets.how_to_follow(group))
    print(*map(one_line, details), sep="\n")
    return 0


async def _pause(client: "Client", target: "Target", args: argparse.Namespace) -> int:
    from understudy import controlling
    from understudy.controllers.api import controls

    changed = await controlling.switch(client, target, controls.PAUSED, on=True)
    print(f"the rollout of {target.metadata.name} is paused{'' if changed else ' already'}")
    return 0


async def _resume(client: "Client", target: "Target", args: argparse.Namespace) -> int:
    from understudy import controlling, targets
    from understudy.controllers.api import controls

    changed = await controlling.switch(client, target, controls.PAUSED, on=False)
    print(f"the rollout of {target.metadata.name} {'goes on' if changed else 'is not paused'}")
    if held := [role.name for role in targets.spec_of(target).roles if role.rolling_update.paused]:
        print(f"The spec itself pauses {', '.join(held)}: see rolloutStrategy.rollingUpdate.paused")
    if controls.is_suspended(target):
        print(f"It is suspended. To start it again: {targets.command_for(target, 'resume')}")
    return 0


async def _restart(client: "Client", target: "Target", args: argparse.Namespace) -> int:
    from understudy import controlling, targets
    from understudy.runtime.errors import SetupError

    name = target.metadata.name
    if args.cancel:
        if args.role or args.instance:
            raise SetupError("--cancel calls off every restart, so it takes no --role or --instance")
        was_asked = await controlling.cancel_restart(client, target)
        print(
            f"nothing further of {name} is restarted" if was_asked else f"{name} has no restart to call off"
        )
        return 0
    part = targets.part_of(target, await targets.groups_of(client, target), args.role, args.instance)
    notes = await controlling.restart_notes(client, target, part)
    await controlling.restart(client, target, part)
    what = part.instance or (f"role {part.role} of {name}" if part.role else name)
    print(f"{what} is restarting", *notes, targets.how_to_follow(target), sep="\n")
    return 0


def _as_group(target: "Target") -> "RoleBasedGroup":
    from understudy.controllers.api.group import RoleBasedGroup
    from understudy.runtime.errors import SetupError

    if not isinstance(target, RoleBasedGroup):
        name = target.metadata.name
        raise SetupError(
            f"a set has no revisions of its own; see those of {name}-0, and edit the set's template"
        )
    return target
