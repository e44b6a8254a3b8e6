"""Stories: a world, a workload, and what happens to them. A story is plain JSON, drawn from a seed.

Each seed uses only a few kinds of action, so that any two or three kinds meet often. Whatever a story leaves
out has its plainest value.
"""

import random

from tests.simulation.actors import ACTIONS, THEMES
from tests.simulation.actors.owners import BUDGETS, GANGS, STRATEGIES, UPDATE_TYPES
from tests.simulation.workload import MATCHING, Role

WAITS = (0, 0, 0.1, 0.5, 1, 2, 3, 5, 8, 12, 20, 45)
ENDINGS = ("restart", "crash", "end", "delete")


def story_of(seed, themes=()):
    """A theme adds to the general story, so a new feature changes no story that does not use it."""
    story = _general_story(seed)
    for theme in themes:
        chance = random.Random(f"{theme} {seed}")
        THEMES[theme](story, chance)
        for name in _kinds(chance, theme, chance.randint(1, 3)):
            added = [_step(chance, each) for each in _with_followers(chance, name)]
            place = chance.randint(0, len(story["steps"]))
            story["steps"][place:place] = added
    return story


def _kinds(chance, theme, count):
    weights = {name: each.weight for name, each in ACTIONS.items() if each.theme == theme}
    return chance.choices(list(weights), weights.values(), k=count) if weights else []


def _with_followers(chance, name):
    followers = ACTIONS[name].then
    return [name, *chance.choices(followers, k=chance.randint(0, 2) if followers else 0)]


def _general_story(seed):
    chance = random.Random(seed)
    kinds = _kinds(chance, None, chance.randint(2, 4))
    # Most promises are about a rollout that is under way.
    opening = chance.choice([[], [], ["release"], ["bad_release"]])
    names = []
    for name in opening + kinds + chance.choices(kinds + opening, k=chance.randint(0, 2)):
        names += _with_followers(chance, name)
    wants = {}
    for name in names:
        wants |= _sometimes(chance, **{key: (0.9, values) for key, values in ACTIONS[name].wants.items()})
    story = {
        "seed": seed,
        "world": _world(chance),
        "workload": _workload(chance, wants),
        "steps": [_step(chance, name) for name in names],
        "linger": chance.choice((10, 45, 45, 130)),
    }
    story |= _sometimes(chance, early=(0.15, [True]), ending=(0.2, ENDINGS), hurried=(0.9, [True]))
    if story["workload"].get("policy") in GANGS:
        # A minimum is for a cluster that may not have room for everything.
        story["world"] |= _sometimes(chance, gpus=(0.8, (1, 1, 2)))
    if story["workload"].get("opted_in") and seed % 2:
        story["world"]["webhook"] = True
    return story


def _sometimes(chance, **options):
    """Each option is its probability, and the values to draw from."""
    return {name: chance.choice(values) for name, (odds, values) in options.items() if chance.random() < odds}


def _world(chance):
    return _sometimes(
        chance,
        nodes=(0.3, (2, 4)),
        gpus=(0.25, (1, 2, 2, 3)),
        start=(0.5, (0.3, 7, 25)),
        stop=(0.4, (0, 6, 20)),
        lag=(0.2, (0.003, 0.7)),
        noticed_after=(0.2, [50]),
    )


def _workload(chance, wants):
    workload = _sometimes(
        chance,
        groups=(0.12, (2, 3)),
        gang=(0.1, [True]),
        opted_in=(0.1, [True]),
        deadline=(0.1, [60]),
    )
    workload |= {key: value for key, value in wants.items() if not hasattr(Role, key)}
    role_wants = {key: value for key, value in wants.items() if hasattr(Role, key)}
    in_set = "groups" in workload
    policy = workload.pop("policy", None)
    roles = {"a": _role(chance, small=in_set) | role_wants}
    if not in_set and (policy == MATCHING or (policy is None and chance.random() < 0.15)):
        return workload | {"policy": MATCHING, "roles": roles | _matched_roles(chance)}
    if chance.random() < (0.1 if in_set else 1 if policy else 0.3):
        roles["b"] = _role(chance, small=True) | _sometimes(chance, needs=(0.4, "a"))
    if in_set:
        workload |= _sometimes(chance, groups_unavailable=(0.2, [2]))
    elif policy:
        workload["policy"] = policy
    elif "b" in roles:
        workload |= _sometimes(chance, policy=(0.6, STRATEGIES))
    else:
        workload |= _sometimes(chance, policy=(0.06, GANGS[:1]))
    return workload | {"roles": roles}


def _matched_roles(chance):
    """A second engine, or a router, which may have a second engine too."""
    roles = {"b": _role(chance, small=True)}
    if chance.random() < 0.65:
        roles["b"] |= {"size": 1, "needs": "ac"}
        if chance.random() < 0.35:
            roles["c"] = _role(chance, small=True)
    return roles


def _role(chance, *, small):
    role = _sometimes(
        chance,
        replicas=(0.6, (1, 1, 2) if small else (1, 3, 3, 3, 4)),
        size=(0.4 if small else 0.65, (2, 2, 2, 2, 3)),
        components=(0.25, ("parallel", "ordered")),
        stateless=(0.35, [True]),
        sidecar=(0.08, [True]),
        update=(0.3, UPDATE_TYPES[1:2] * 3 + UPDATE_TYPES[2:]),
        partition=(0.06, (1, 2)),
        grace=(0.15, [5]),
        min_ready=(0.15, [5]),
        ordered=(0.12, [True]),
        rebuilds=(0.2, [False]),
        backoff=(0.3, (0, 5)),
        toleration=(0.5, [20]),
        adapter=(0.05, [True]),
    )
    return role | (chance.choice(BUDGETS) if chance.random() < 0.45 else {})


def _step(chance, name):
    arguments = {key: chance.choice(values) for key, values in ACTIONS[name].choices.items()}
    return {"do": name, **arguments, "then_wait": chance.choice(WAITS)}
