"""Groups with an unready deadline or keep-failed, and engines that hang."""

from functools import partial

from tests.simulation.actors.stage import INDEXES, ROLES, action, theme

DEADLINES = (0, 12, 12, 30, 60)
KEEPS = (0, 0, 20, 90, 300)


@theme
def hangs(story, chance):
    deadline, keep = chance.choice(DEADLINES), chance.choice(KEEPS)
    story["workload"] |= {"unready_deadline": deadline, "keep_failed": keep if deadline else keep or 90}
    story["linger"] = max(story["linger"], 130)


@action(
    theme="hangs", weight=3, then=("crash", "end_pod"), role=ROLES, instance=(*INDEXES, "all"), pod=range(3)
)
def hang(stage, role="a", instance=0, pod=0):
    """Only a new pod, or the end of the story, cures it."""
    kubelets = stage.world.kubelets
    for victim in stage.pods(role, instance, pod):
        kubelets.fail_probe(victim)
        stage.for_a_while(3600, partial(kubelets.pass_probe, victim))


@action(theme="hangs", role=ROLES, seconds=(20, 70, 150))
def shared_outage(stage, role="a", seconds=70):
    """Something that the role needs is down, so its new pods are unready too."""
    kubelets, victims, is_over = stage.world.kubelets, [], False

    def strike(old, new):
        if old is None and not is_over and f"-{stage.role(role)}-" in new.key.name:
            kubelets.fail_probe(new)
            victims.append(new)

    def end():
        nonlocal is_over
        is_over = True
        for victim in victims:
            kubelets.pass_probe(victim)

    for victim in stage.pods(role, "all", 0):
        strike(None, victim)
    stage.cluster.on("pods", strike)
    stage.for_a_while(seconds, end)


@action(theme="hangs", unready_deadline=DEADLINES, keep_failed=KEEPS)
def change_patience(stage, unready_deadline=0, keep_failed=0):
    stage.workload.annotated |= {"unready_deadline": unready_deadline, "keep_failed": keep_failed}
    stage.workload.apply()
