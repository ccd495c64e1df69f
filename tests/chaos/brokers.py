"""Three Apache Kafka nodes that each hold every partition, with Kafka's own timeouts."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import ElectionType, KafkaException
from confluent_kafka.admin import AdminClient

from selector.local.kafka import ApacheKafka
from tests.chaos.installation import PATIENCE_S
from tests.support.waiting import wait_for

REPLICATED = {
    "default.replication.factor": 3,
    "offsets.topic.replication.factor": 3,
    "offsets.topic.num.partitions": 3,
    "min.insync.replicas": 2,
}


class Brokers:
    def __init__(self, nodes):
        self.nodes = nodes  # By id.
        self.bootstrap = ",".join(node.bootstrap for node in nodes.values())

    def admin(self, avoiding=None):
        hosts = [node.bootstrap for id, node in self.nodes.items() if id != avoiding]
        return AdminClient({"bootstrap.servers": ",".join(hosts), "log_level": 0})

    def wait_until(self, holds, avoiding=None):
        """Until it holds for every partition."""

        def held():
            with contextlib.suppress(KafkaException):
                topics = self.admin(avoiding).list_topics(timeout=1).topics.values()
                return all(holds(each) for topic in topics for each in topic.partitions.values())

        wait_for(held, PATIENCE_S)

    def wait_until_replaced(self, id):
        self.wait_until(lambda each: each.leader > 0 and id not in each.isrs, avoiding=id)

    def heal(self):
        """Returns once every node is in sync, and leads its share again."""
        self.wait_until(lambda each: len(each.isrs) == len(self.nodes))
        admin = self.admin()
        admin.elect_leaders(ElectionType.PREFERRED).result()
        self.wait_until(lambda each: each.leader == each.replicas[0])


@contextlib.contextmanager
def cluster(folder, config):
    nodes = {
        id: ApacheKafka(folder / str(id), config=config | REPLICATED | {"node.id": id})
        for id in (1, 2, 3)
    }
    voters = ",".join(f"{id}@{node.controller}" for id, node in nodes.items())
    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as pool:
        for node in nodes.values():
            del node.config["controller.quorum.bootstrap.servers"]
            node.config["controller.quorum.voters"] = voters
            stack.callback(node.kill)
        list(pool.map(ApacheKafka.start, nodes.values()))
        yield Brokers(nodes)
