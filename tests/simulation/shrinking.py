"""Makes a failing story as short and plain as it can be while it fails in the same way."""

_REQUIRED = ("seed", "do", "steps", "workload", "roles", "a")


def shrink(story, still_fails):
    """Each round tries every simplification once, and keeps those after which the story still fails."""
    while True:
        before, position = story, 0
        while position < len(candidates := list(_simpler(story))):
            if still_fails(candidates[position]):
                story = candidates[position]
            else:
                position += 1
        if story == before:
            return story


def _simpler(value):
    """The value without one of its parts, or with one part simpler. Large cuts come first."""
    if isinstance(value, list):
        for index in range(len(value)):
            yield value[:index] + value[index + 1 :]
        for index, item in enumerate(value):
            yield from ([*value[:index], each, *value[index + 1 :]] for each in _simpler(item))
    elif isinstance(value, dict):
        for key in sorted(value, key=lambda key: key != "steps"):
            # A role with neither a surge nor an unavailable instance is refused, and so never converges.
            if key not in _REQUIRED and not (key == "surge" and value.get("unavailable") == 0):
                yield {other: item for other, item in value.items() if other != key}
            if key not in ("policy", "strategy"):
                yield from (value | {key: each} for each in _simpler(value[key]))
