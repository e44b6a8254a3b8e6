"""The images that simulated nodes have pulled, or are pulling."""

from understudy.runtime.objects import Json

PULL_DELAY = "sim.understudy.dev/pull-delay"
"""On a node: the seconds that it takes to pull an image, once for all its pods."""


class ImageCache:
    def __init__(self) -> None:
        self._pulled_at: dict[tuple[str, str], float] = {}

    def pull(self, node: Json, image: str, seconds: float, now: float) -> float:
        """Starts the pull unless the node has done so before. Returns the seconds that are left of it."""
        if not seconds:
            return 0
        return max(0, self._pulled_at.setdefault((node["metadata"]["uid"], image), now + seconds) - now)
