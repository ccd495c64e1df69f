"""Which reader decodes each input topic."""

from selector.errors import AdpickError
from selector.events.mapping import EventMapping, Reader, mapped_reader, read_click, read_impression
from selector.kafka.topics import Topics
from selector.settings import Settings


def readers(settings: Settings) -> dict[str, Reader]:
    """Raises `AdpickError` if a mapping or filter is wrong."""
    topics = Topics(settings)
    impressions = EventMapping("impression", settings.impressions_map, settings.impressions_filter)
    clicks = EventMapping("click", settings.clicks_map, settings.clicks_filter)
    if topics.impressions == topics.clicks:
        if not (impressions.conditions and clicks.conditions):
            raise AdpickError(
                f"impressions and clicks share the topic {topics.clicks}, so set "
                "ADPICK_IMPRESSIONS_FILTER and ADPICK_CLICKS_FILTER to tell them apart"
            )
        theirs = {topics.clicks: mapped_reader(impressions, clicks)}
    else:
        theirs = {
            topics.impressions: mapped_reader(impressions),
            topics.clicks: mapped_reader(clicks),
        }
    return theirs | {topics.own_impressions: read_impression, topics.own_clicks: read_click}
