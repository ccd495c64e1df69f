"""Creating topics when the cluster's metadata names no controller."""

import pytest

from selector.errors import Unavailable
from selector.kafka.admin import open_cluster
from selector.kafka.topics import TopicPlan
from selector.local.kafka import memory_broker
from selector.settings import Settings


async def test_a_broker_with_no_admin_api_creates_the_topic_on_first_use():
    with memory_broker() as bootstrap:
        async with open_cluster(Settings(kafka=bootstrap)) as cluster:
            await cluster.create([TopicPlan("new", 1)])
            assert await cluster.admin.list_topics() == ["new"]


@pytest.mark.usefixtures("apache_kafka")
async def test_a_broker_that_has_lost_its_controller_creates_no_topic_with_defaults(settings):
    async def no_controller():
        return {"controller_id": -1, "brokers": [{"node_id": 1}]}

    async with open_cluster(settings) as cluster:
        cluster.admin.describe_cluster = no_controller
        with pytest.raises(Unavailable, match="no controller"):
            await cluster.create([TopicPlan(settings.prefix, 1)])
        assert settings.prefix not in await cluster.admin.list_topics()
