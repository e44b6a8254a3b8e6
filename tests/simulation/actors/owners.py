"""The people who own the workload: they release, roll back, resize, and change its settings."""

from dataclasses import replace

from tests.simulation.actors.stage import ROLES, action
from tests.simulation.workload import BAD_IMAGES, MATCHING, NAME, Role
from tests.simulation.world.cluster import is_true

WHICH = ("a", "a", "b", "ab")
RELEASES = (
    *({"image": image} for image in "1223"),
    *({"version": version} for version in (1, 2, 3)),
    *({"size": size} for size in (1, 2, 3)),
    {"worker_image": "2"},
    {"worker_version": 1},
    {"image": "2", "worker_version": 2},
    {"label": 1},
    {"image": "3", "replicas": 4},
    {"version": 2, "replicas": 1},
)
BAD_RELEASES = (
    *({"image": image} for image in BAD_IMAGES),
    *({"image": image, "version": 4} for image in BAD_IMAGES),
    {"worker_image": "never-ready"},
)
BUDGETS = tuple(
    {"unavailable": unavailable, "surge": surge}
    for unavailable, surge in ((1, 0), (0, 1), (1, 1), (2, 0), (0, 2), (2, 1), ("34%", 0), ("34%", "25%"))
)
UPDATE_TYPES = ("InPlaceIfPossible", "RecreatePod", "InPlaceOnly")
SETTINGS = (
    *BUDGETS,
    *({"update": each} for each in UPDATE_TYPES),
    *({"stateless": each} for each in (True, True, False)),
    *({"rebuilds": each} for each in (True, False)),
    {"grace": 5},
)
HOLDS = ({"paused": True}, {"paused": True}, {"paused": False}, *({"partition": count} for count in range(4)))
GANGS = tuple({"scheduling": {"gang": {"minReplicas": least}}} for least in ({"a": 1}, {"a": 1, "b": 1}))
STRATEGIES = (
    {"rollingUpdate": {"maxSkew": "1%"}},
    {"rollingUpdate": {"maxSkew": "30%", "maxUnavailable": 2}},
    {"rollingUpdate": {"partition": 1}},
    {"rollingUpdate": {"maxSkew": 1}, "scaling": {"maxSkew": "0%", "progression": "OrderReady"}},
    {"scaling": {"maxSkew": "30%", "progression": "OrderScheduled"}},
    *GANGS,
)
_TEMPLATE = ("image", "worker_image", "version", "worker_version", "label", "size", "mistake")


@action(weight=5, roles=WHICH, to=RELEASES)
def release(stage, roles="a", to=RELEASES[1]):
    stage.workload.edit(roles, **to)


@action(weight=5, roles=WHICH, to=BAD_RELEASES)
def bad_release(stage, roles="a", to=BAD_RELEASES[0]):
    stage.workload.edit(roles, **to)


@action(weight=2, roles=WHICH, to=SETTINGS)
def configure(stage, roles="a", to=SETTINGS[0]):
    stage.workload.edit(roles, **to)


@action(weight=2, roles=WHICH, to=HOLDS)
def hold(stage, roles="a", to=HOLDS[0]):
    stage.workload.edit(roles, **to)


@action(weight=2, role=ROLES, to=range(6))
def resize(stage, role="a", to=1):
    stage.workload.edit(stage.role(role), replicas=to)


@action(kind=("template", "reference", ""), role=ROLES)
def make_mistake(stage, role="a", kind="template"):
    stage.workload.edit(stage.role(role), mistake=kind)


@action()
def undo(stage):
    """Puts back the previous templates, and keeps the counts and settings."""
    workload = stage.workload
    if workload.history:
        earlier = workload.history.pop()
        for name in earlier.keys() & workload.roles.keys():
            templates = {field: getattr(earlier[name], field) for field in _TEMPLATE}
            workload.roles[name] = replace(workload.roles[name], **templates)
        workload.apply()


@action(weight=0.5, size=(1, 2))
def add_or_remove_role(stage, size=1):
    if not stage.workload.roles.pop("b", None):
        stage.workload.roles["b"] = Role(size=size)
    stage.workload.apply()


@action(weight=0.5, strategy=(None, None, *STRATEGIES))
def coordinate(stage, strategy=None):
    if stage.workload.groups is None:
        stage.workload.coordinate(strategy)


@action(weight=0.5, wants={"policy": [MATCHING]}, then=("toggle_matching", "release"))
def toggle_matching(stage):
    if stage.workload.matched:
        stage.workload.coordinate(None if stage.workload.policy == MATCHING else MATCHING)


@action(weight=0.5, feature=("gang", "opted_in"))
def toggle(stage, feature="opted_in"):
    stage.workload.annotated[feature] = not stage.workload.annotated.get(feature)
    stage.workload.apply()


@action(wants={"groups": [3]}, to=range(4))
def resize_set(stage, to=1):
    if stage.workload.groups is not None:
        stage.workload.groups = to
        stage.workload.apply()


@action(weight=0.5, cascade=("Background", "Background", "Foreground"))
def delete_workload(stage, cascade="Background"):
    """The next edit makes it again."""
    if stage.workload.stored:
        stage.cluster.objects.delete(stage.workload.plural, NAME, propagationPolicy=cascade)


def release_again_if_asked(workload):
    """A set gives up on a template whose extra group passes the deadline, and asks for another."""
    stored = workload.stored
    if stored and not stored.deleting and is_true(stored, "Stalled"):
        status = stored.body["status"]
        trial, is_observed = (
            status.get("trial", {}),
            status.get("observedGeneration") == stored.meta["generation"],
        )
        if is_observed and trial.get("failed") and min(trial.get("indexes", [0])) >= workload.groups:
            workload.edit("a", label=workload.roles["a"].label + 1)


def mend(workload):
    """What the owner does in the end. A workload that needs no mending is not written to."""
    workload.roles = {name: role.mended() for name, role in workload.roles.items()}
    workload.strategy = {key: value for key, value in workload.strategy.items() if key != "partition"}
    if policy := workload.policy:
        update = policy.get("rollingUpdate", {})
        if "partition" in update or ("scheduling" in policy and "b" not in workload.roles):
            workload.coordinate(None)
    if workload.stored and not workload.stored.deleting:
        workload.apply()
