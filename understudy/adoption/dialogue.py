"""Runs a takeover or its undoing: look, show the plan, ask, save, and write."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from shlex import quote

from understudy.adoption import record, rehearsal
from understudy.adoption.handback import plan_handback
from understudy.adoption.steps import Performer, Stage
from understudy.adoption.survey import Survey, survey
from understudy.adoption.takeover import BEGUN, Takeover, plan_takeover
from understudy.adoption.upstream import RoleInstanceSet
from understudy.controllers.api.group import RoleBasedGroup
from understudy.printing import one_line
from understudy.release import Release
from understudy.runtime.errors import SetupError
from understudy.runtime.kube.client import Client
from understudy.runtime.timing.clock import Clock


class Dialogue:
    """Its methods raise `SetupError` to refuse, and when the user declines."""

    def __init__(self, client: Client, clock: Clock, *, dry_run: bool = False, yes: bool = False) -> None:
        self._client, self._clock, self._dry_run, self._yes = client, clock, dry_run, yes
        self._agreed: Sequence[str] = ()

    async def adopt(self, save: Path | None) -> None:
        while True:
            found = await self._survey()
            last, groups = found.definition(RoleInstanceSet), found.definition(RoleBasedGroup)
            if groups and not last and found.document(groups)["spec"]["versions"][0]["name"] == "v1alpha1":
                raise SetupError("this release of sgl-project/rbg is too old; upgrade it to v0.8 first")
            if not (last and groups):
                return _say("Nothing to adopt: sgl-project/rbg is not installed here.")
            begun = last.metadata.annotations.get(BEGUN, "")
            usual = begun if Path(begun).is_file() else f"understudy-adopt-{last.metadata.uid[:8]}.json"
            path = (save or Path(usual)).absolute()
            plan = plan_takeover(found, last, begun or str(path))
            obstacles = [*plan.obstacles, *await rehearsal.refusals(self._client, found, plan.stages)]
            if self._is_settled(list(_describe(plan, resumes=bool(begun))), obstacles):
                break
        if self._dry_run:
            return None

        fresh = record.Record(record.FORMAT, groups.metadata.uid, last.metadata.uid, {}, whole=not begun)
        earlier = next((record.load(each) for each in (path, Path(begun)) if each.is_file()), fresh)
        if earlier.takeover != fresh.takeover:
            raise SetupError(f"{path} is of another takeover; give --save a new name")
        record.store(path, record.extended(earlier, found, plan))
        _say(f"Saved {path}")
        await Performer(self._client).perform(plan.stages, _announce)
        _say("Adopted. Install Understudy now, since nothing repairs the groups until it runs.")
        return _say(f"The way back: understudy adopt --undo {quote(str(path) if earlier.whole else begun)}")

    async def undo(self, path: Path, *, restart_changed: bool) -> None:
        saved = record.load(path)
        while True:
            plan = plan_handback(await self._survey(), saved)
            lines, obstacles = [], list(plan.obstacles)
            for group, kept in plan.kept.items():
                lines.append(f"{group}: keeps {_pods(kept)}")
                lines += (f"  {note}" for note in plan.notes[group])
                if changed := plan.restarted.get(group):
                    lines.append(f"  changed since, and would be deleted: {', '.join(changed)}")
            if plan.restarted and not restart_changed and not obstacles:
                obstacles.append(
                    f"pods have changed since the takeover in {', '.join(map(str, plan.restarted))}; "
                    "delete those groups, or pass --restart-changed"
                )
            if self._is_settled([*lines, "Upstream's CRDs and webhooks come back."], obstacles):
                break
        if self._dry_run:
            return

        release = Release(self._client, {""}, lambda change: None, self._clock)
        if not await release.run(timedelta(minutes=1)):
            raise SetupError("a surge still holds some pods; run `understudy release`, and then this again")
        # Releasing has edited groups, and removed spares.
        await Performer(self._client).perform(plan_handback(await self._survey(), saved).stages, _announce)
        _say("Given back. Start upstream's controller now: until it runs, its webhooks refuse edits.")

    async def _survey(self) -> Survey:
        return await survey(self._client, self._clock.now(), exact=not self._dry_run)

    def _is_settled(self, lines: Sequence[str], obstacles: Sequence[str]) -> bool:
        """False once the user has agreed, since the cluster may have changed while they read."""
        if lines == self._agreed and not obstacles:
            return True
        _say(*(["The plan has changed:"] if self._agreed else []), *lines)
        if obstacles:
            sys.stderr.writelines(f"refused: {one_line(each)}\n" for each in obstacles)
            raise SetupError("nothing was changed")
        if self._dry_run:
            _say("This was a dry run: nothing was changed.")
        if self._dry_run or self._yes:
            return True
        answer = ""
        with suppress(EOFError):
            answer = input("Go ahead? [y/N] ")
        if answer.strip().lower() not in ("y", "yes"):
            raise SetupError("not agreed to, so nothing was changed; --yes agrees without asking")
        self._agreed = lines
        return False


def _describe(plan: Takeover, *, resumes: bool) -> Iterator[str]:
    if resumes:
        yield "Resuming an earlier run."
    for move in plan.groups:
        outcome = "cannot be adopted" if move.obstacles else f"keeps {_pods(move.kept_pods)}"
        yield f"{move.group.key}: {outcome}"
        yield from (f"  {note}" for note in move.notes)
    yield "Upstream's webhooks, RoleInstanceSets and RoleInstances go, and our CRDs replace its own."
    yield "v1alpha1 is no longer served: convert such manifests with `understudy migrate`."


def _pods(count: int) -> str:
    return f"{count} pod{'s' * (count != 1)}"


def _announce(stage: Stage) -> None:
    _say(f"{stage.title[0].upper()}{stage.title[1:]} ({len(stage.steps)})")


def _say(*lines: str) -> None:
    print("\n".join(map(one_line, lines)), flush=True)
