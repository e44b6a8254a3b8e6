"""All the parts of the world, put together."""

from tests.simulation.world.admission import Admission
from tests.simulation.world.budgets import Budgets
from tests.simulation.world.cluster import Cluster
from tests.simulation.world.kubelets import Kubelets
from tests.simulation.world.nodes import Nodes
from tests.simulation.world.operator import Operator
from tests.simulation.world.scheduler import Scheduler


class World:
    def __init__(
        self,
        clock,
        *,
        nodes=3,
        gpus=16,
        start=2,
        stop=1,
        pull=0,
        lag=0.05,
        noticed_after=5,
        webhook=False,
        packs=False,
        racks=0,
    ):
        """`gpus` is for each node. The rest are seconds: to start a container, to stop a pod, to pull an
        image, for a kubelet to react, and for a silent node to be marked unreachable.
        `packs` fills nodes one by one. Nodes are dealt in turn into `racks`, of which two make a block."""
        self.start = start
        self.cluster = Cluster(clock)
        self.kubelets = Kubelets(self.cluster, lag)
        self.nodes = Nodes(
            self.cluster,
            self.kubelets,
            start=start,
            stop=stop,
            pull=pull,
            noticed_after=noticed_after,
            racks=racks,
        )
        self.admission = Admission(self.cluster)
        self.operator = Operator(self.cluster, self.admission, webhook, warmups=bool(pull))
        self.scheduler = Scheduler(self.cluster, packs)
        Budgets(self.cluster)
        for _ in range(nodes):
            self.nodes.add(gpus)
