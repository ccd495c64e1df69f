"""Which topics are created, and with which settings."""

import asyncio

import pytest
from aiokafka import TopicPartition

from selector.errors import Unavailable
from selector.kafka.admin import open_cluster
from selector.kafka.clients import new_consumer, new_producer, started
from selector.kafka.topics import TopicPlan, Topics
from selector.local.kafka import memory_broker
from selector.settings import Settings
from tests.support.waiting import eventually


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


async def test_asking_about_a_users_topic_or_sending_to_it_never_creates_it(settings):
    theirs = f"{settings.prefix}-theirs"
    settings = settings.model_copy(update={"clicks_topic": theirs})
    async with (
        open_cluster(settings) as cluster,
        started(new_producer(settings)) as producer,
        started(new_consumer(settings)) as consumer,
    ):
        with pytest.raises(Unavailable, match=theirs):
            await cluster.partition_counts([theirs])
        consumer.assign([TopicPartition(theirs, 0)])
        await asyncio.gather(
            producer.client.add_topic(theirs), consumer._client.force_metadata_update()
        )
        await cluster.create(Topics(settings).plan(1))
        topics = await cluster.admin.list_topics()
    assert Topics(settings).impressions in topics
    assert theirs not in topics


@pytest.mark.usefixtures("apache_kafka")
async def test_a_control_topic_that_expires_is_corrected_and_keeps_its_other_settings(settings):
    topics = Topics(settings)
    made = {"retention.ms": "604800000", "retention.bytes": "4096", "segment.ms": "7200000"}
    async with open_cluster(settings) as cluster:
        await cluster.create([TopicPlan(topics.control, 1, made)])
        await cluster.create(topics.plan(1))

        async def corrected():
            config = (await cluster.configs([topics.control]))[topics.control]
            return config["retention.ms"] == "-1" and config

        config = await eventually(corrected)
    assert (config["retention.bytes"], config["segment.ms"]) == ("-1", "7200000")
