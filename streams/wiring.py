"""What a worker's services share."""

import asyncio
from dataclasses import dataclass, field

from selector.kafka.control import ControlLog
from selector.kafka.publisher import Publisher
from selector.kafka.topics import Topics
from selector.settings import Settings
from selector.store.store import Store
from streams.alarms import Alarms
from streams.health import WorkerHealth
from streams.intake.encoder import Targets

_REDIS_TIMEOUT_S = 10  # A worker's reads and writes can be large.


@dataclass
class Wiring:
    settings: Settings
    targets: Targets = field(default_factory=Targets)
    health: WorkerHealth = field(default_factory=WorkerHealth)
    owned: set[int] = field(default_factory=set)  # Shards.
    counts_moved: asyncio.Event = field(default_factory=asyncio.Event)  # In one of those.
    backlogged: bool = False  # Intake's last fetch was a large one.

    def __post_init__(self) -> None:
        self.topics = Topics.of(self.settings)
        self.store = Store(self.settings, _REDIS_TIMEOUT_S)
        self.control = ControlLog(self.settings, on_change=self.targets.learn)
        self.publisher = Publisher(self.settings)
        self.alarms = Alarms(self.publisher)

    @property
    def leading(self) -> bool:
        """Two workers may both think so for a while."""
        return 0 in self.owned

    async def __aenter__(self) -> "Wiring":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.publisher.__aexit__()
        await self.store.__aexit__()
