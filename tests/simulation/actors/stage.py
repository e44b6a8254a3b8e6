"""What actions work with, and how one is declared."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from understudy.controllers.api import labels

ROLES = ("a", "b")
INDEXES = range(4)
WORK = ("delete_pod", "delete_pod", "release", "resize", "crash")
"""Actions that give the operator something to do."""
DURATIONS = (2, 8, 15, 40, 70)


class Action(NamedTuple):
    act: Callable
    weight: float
    wants: dict
    then: tuple
    choices: dict
    theme: str | None


ACTIONS = {}
THEMES = {}


def theme(prepare):
    """Registers a theme under the function's name: a feature that only the stories of that theme use.

    The function gets a seed's general story and a generator, and sets what the feature needs in the story's
    world and workload.
    """
    THEMES[prepare.__name__] = prepare
    return prepare


def action(weight=1, wants=None, then=(), theme=None, **choices):
    """Registers a step of stories, under the function's name.

    Each keyword gives the values that a story draws for that argument. The function's default is the plainest
    one, and a shrunk story falls back on it. It must do nothing where it does not apply, since any step may
    be dropped from before it.

    `wants` gives values to draw for settings of the workload or its first role that it is dull without.
    `then` names actions that often follow it. A refusal, say, matters only if something needs writing.
    An action of a `theme` is drawn only for that theme's stories, and `wants` does not apply to it.
    """

    def register(act):
        ACTIONS[act.__name__] = Action(act, weight, wants or {}, then, choices, theme)
        return act

    return register


class Stage:
    def __init__(self, world, workload):
        self.world = world
        self.cluster = world.cluster
        self.workload = workload
        self.is_calm = False
        self._undo = []

    def for_a_while(self, seconds, undo):
        """Calls `undo` after that long, or when the story ends."""

        def once():
            if once in self._undo:
                self._undo.remove(once)
                undo()

        self._undo.append(once)
        self.cluster.later(seconds, once)

    def calm_down(self):
        self.is_calm = True
        while self._undo:
            self._undo[0]()

    def instances(self, role):
        """The live pods of each instance of that role, in all groups."""
        found = defaultdict(list)
        for pod in self.cluster.list("pods", "default"):
            given = pod.meta.get("labels", {})
            if given.get(labels.ROLE_NAME) == self.role(role) and not pod.deleting:
                found[given.get(labels.INSTANCE_NAME)].append(pod)
        return list(found.values())

    def role(self, name):
        return name if name in self.workload.roles else next(iter(self.workload.roles))

    def pods(self, role, instance, pod):
        """One pod, or none if the role has none. An `instance` of `all` gives one of each instance."""
        instances = self.instances(role)
        chosen = instances if instance == "all" else pick(instances, instance)
        return [each for pods in chosen for each in pick(pods, pod)]

    def nodes(self, index):
        return pick(self.world.nodes.names(), index)


def pick(items, index):
    """A list of the item at that index, counted round, or an empty one."""
    return [items[index % len(items)]] if items else []
