"""A running worker frees what a template made and nobody uses."""

import uuid

from selector.experiments.templates import Template
from selector.kafka.control import ControlLog
from selector.kafka.topics import Topics
from selector.store.store import Store
from tests.support.topics import read_topic
from tests.support.waiting import eventually


async def test_an_idle_experiment_is_archived_and_then_gone_from_lists_and_redis(stack):
    name, settings, http = f"idle-{uuid.uuid4().hex[:8]}", stack.settings, stack.http

    def announced():
        alerts = read_topic(settings.kafka, Topics(settings).alerts)
        return [each["kind"] for each in alerts if each["experiment"] == name]

    async def has_no_summary():
        return await store.summaries([name]) == [None]

    async with ControlLog(settings) as control, Store(settings) as store:
        await control.change_template(name, lambda _: Template(name=name, match=name, idle_s=1))
        await control.adopt(name, ["a", "b"])
        await eventually(lambda: name not in control.experiments)
        await control.change_template(name, lambda _: None)
        await eventually(has_no_summary)
    await eventually(lambda: announced() == ["created", "archived", "deleted"])
    await eventually(lambda: not http.get(f"/v1/experiments?limit=1&q={name}").json()["total"])
