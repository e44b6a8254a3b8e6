"""`understudy suspend NAME`"""

import argparse

from understudy.commands import options

configure = options.add_target


async def run(args: argparse.Namespace) -> int:
    from understudy import controlling, targets
    from understudy.controllers.api.controls import SUSPENDED

    async with options.connect(args) as connection:
        target = await options.find_target(connection, args)
        if await controlling.switch(connection.client, target, SUSPENDED, on=True):
            print(f"{target.metadata.name} is being suspended", targets.how_to_follow(target), sep="\n")
        else:
            print(f"{target.metadata.name} is suspended already")
    return 0
