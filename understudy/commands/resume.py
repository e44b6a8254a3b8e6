"""`understudy resume NAME`"""

import argparse

from understudy.commands import options

configure = options.add_target


async def run(args: argparse.Namespace) -> int:
    from understudy import controlling, targets
    from understudy.controllers.api.controls import is_paused

    async with options.connect(args) as connection:
        target = await options.find_target(connection, args)
        notes = await controlling.resume(connection.client, target)
    if notes is None:
        print(f"{target.metadata.name} is not suspended")
    else:
        print(f"{target.metadata.name} is starting again", *notes, targets.how_to_follow(target), sep="\n")
    if is_paused(target):
        print(f"Its rollout is paused. To go on with it: {targets.command_for(target, 'rollout resume')}")
    return 0
