"""What the control records add up to. It depends on nothing but them, so all readers agree.

Of past revisions it keeps only the offsets, by which the history is read on demand.
"""

import itertools
from array import array
from collections import Counter, OrderedDict, deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import structlog
from msgspec.structs import replace

from selector.errors import TooLarge
from selector.experiments.changes import archive, delete
from selector.experiments.delta import with_difference
from selector.experiments.experiment import Experiment, Verdict, shared
from selector.experiments.templates import Template, best_match
from selector.kafka.control_records import (
    Change,
    Edit,
    Entry,
    Header,
    Installation,
    Kept,
    Mark,
    Record,
    TemplateEdit,
)
from selector.limits import MAX_EXPERIMENTS

ANNOUNCED = "announced"  # The mark of how many changes have had their alerts.
PROVISIONED = "provisioned"  # Marks that Redis has been given its shards.
NUMBERS = 2**20  # An experiment's number has 20 bits in the blocks and the join.
_TOMBSTONE_S = 7 * 86_400  # Ample for every holder of an experiment's data to free it.
# The longest click window, outcome window and grace, after which no event can name a number.
QUARANTINE_S = 130 * 86_400

log = structlog.get_logger()


class News(NamedTuple):
    """A change that awaits its alert."""

    count: int  # type: ignore[assignment]
    name: str
    number: int
    entry: Entry
    verdict: Verdict | None  # If the change brought it.
    observed: bool


class ControlState:
    def __init__(self) -> None:
        self.installed: Installation | None = None
        self.experiments: dict[str, Experiment] = {}
        self.numbered: dict[int, Experiment] = {}
        self.deleted: OrderedDict[int, Experiment] = OrderedDict()  # Tombstones, oldest first.
        self.templates: dict[str, Template] = {}
        self.marks: dict[str, int] = {}
        self.position = 0  # The offset of the next record.
        self.restored = False  # From a checkpoint, because the topic has lost records.
        self.count = 0  # Of the changes that took effect.
        self.highest_number = 0
        self.last_number = 0
        self.unannounced: deque[News] = deque()
        self.offsets: dict[int, array[int]] = {}  # Of each number's latest revisions.
        self.created_by: Counter[str | None] = Counter()  # Experiments that exist, by template.
        self._changed: dict[int, int] = {}  # The count at each number's last change, in order.
        self._free_at = np.zeros(NUMBERS, np.uint32)

    def changed_since(self, count: int) -> list[Experiment]:
        """The newest revision, or the tombstone, of each that changed after the first `count`."""
        recent = itertools.takewhile(lambda item: item[1] > count, reversed(self._changed.items()))
        return [self.numbered.get(number) or self.deleted[number] for number, _ in recent][::-1]

    def template_for(self, name: str) -> Template | None:
        return best_match(self.templates.values(), name)

    def check_room(self, new: Experiment, reserved: int = 0) -> None:
        """`reserved` counts its template's experiments that are promised but not yet written."""
        template = self.templates.get(new.template or "")
        if template and self.created_by[template.name] + reserved >= template.max_experiments:
            raise TooLarge(
                f"the template {template.name!r} already has its {template.max_experiments:,} "
                "experiments (max_experiments)",
                "quota",
            )
        if len(self.experiments) >= MAX_EXPERIMENTS:
            raise TooLarge(f"an installation holds at most {MAX_EXPERIMENTS:,} experiments")
        self._free_number(new.created_at)

    def header(self) -> Header:
        return Header(
            position=self.position,
            count=self.count,
            last_number=self.last_number,
            highest_number=self.highest_number,
            marks=self.marks,
            templates=list(self.templates.values()),
        )

    def kept(self, checkpoint: str | None = None) -> Iterator[Kept]:
        """Records that make up the templates and experiments as they are."""
        yield from (Kept(checkpoint=checkpoint, template=each) for each in self.templates.values())
        yield from (Kept.of(each, checkpoint) for each in self.experiments.values())

    def load(self, installed: Installation, header: Header, experiments: list[Experiment]) -> None:
        """Takes a checkpoint in place of the records before it. Their history is lost."""
        self.installed, self.position, self.restored = installed, header.position, True
        self.count = max(header.count, self.count + 1)
        self.marks |= header.marks
        self.templates = {template.name: template for template in header.templates}
        kept = {experiment.number for experiment in experiments}
        for gone in [each for each in self.numbered.values() if each.number not in kept]:
            self._put(replace(delete(archive(gone)), revision=gone.revision + 1))
        for experiment in experiments:
            self._put(replace(experiment, options=shared(experiment.options)))
            self.offsets[experiment.number] = array("q")
        # An experiment may have reached Redis after the header did.
        newest = max(experiments, key=lambda each: each.created_at, default=None)
        self.last_number = max(header.last_number, newest.number if newest else 0)
        self.highest_number = max(self.highest_number, header.highest_number)

    def apply(self, record: Record, offset: int) -> bool:
        """Whether it took effect."""
        match record:
            case Edit():
                return self._edit(record, offset)
            case Change():
                return self._change(record, offset)
            case TemplateEdit():
                return self._edit_template(record)
            case Kept(checkpoint=None):
                return self._add(record)
            case Installation():
                self.installed = self.installed or record
            case Mark(name=name, value=value):
                self.marks[name] = max(value, self.marks.get(name, value))
                announced = self.marks.get(ANNOUNCED, 0)
                while self.unannounced and self.unannounced[0].count <= announced:
                    self.unannounced.popleft()
            case _:
                return False
        return True

    def _edit(self, edit: Edit, offset: int) -> bool:
        before, entry = self.experiments.get(edit.name), edit.entry
        expected = (before.number, before.revision + 1) if before else (0, 1)
        if (edit.number, entry.revision) != expected:
            return False
        try:
            after = with_difference(before, edit.delta, name=edit.name, revision=entry.revision)
            if before is None:
                self.check_room(after)  # Writers that race each see room for one more.
        except (TooLarge, ValueError, RecursionError) as error:
            log.debug("a change took no effect", offset=offset, cause=str(error))
            return False
        self._record(before, after, entry, offset)
        return True

    def _change(self, change: Change, offset: int) -> bool:
        after = replace(change.experiment, options=shared(change.experiment.options))
        before = self.experiments.get(after.name)
        if after.revision != (before.revision if before else 0) + 1:
            return False
        self._record(before, after, change.entry(before), offset)
        return True

    def _add(self, kept: Kept) -> bool:
        if template := kept.template:
            return self.templates.setdefault(template.name, template) is template
        experiment = kept.experiment()
        if experiment.name in self.experiments or experiment.number in self.numbered:
            return False
        self.count += 1
        self._put(experiment)
        self.last_number = max(self.last_number, experiment.number)
        return True

    def _edit_template(self, edit: TemplateEdit) -> bool:
        before = self.templates.get(edit.name)
        if edit.after != (before.revision if before else 0):
            return False
        if edit.template:
            self.templates[edit.name] = replace(edit.template, revision=edit.after + 1)
        else:
            self.templates.pop(edit.name, None)
        return True

    def _record(
        self, before: Experiment | None, after: Experiment, entry: Entry, offset: int
    ) -> None:
        if before is None:
            self.last_number = self._free_number(after.created_at)
        number = before.number if before else self.last_number
        self.count += 1
        self._put(replace(after, number=number, changed_at=entry.at))
        if not after.deleted:
            self.offsets[number].append(offset)
        verdict = None if before and before.verdict == after.verdict else after.verdict
        observed = after.options.mode == "observe"
        self.unannounced.append(News(self.count, after.name, number, entry, verdict, observed))
        self._forget_tombstones(entry.at - _TOMBSTONE_S)

    def _put(self, experiment: Experiment) -> None:
        number = experiment.number
        if before := self.numbered.pop(number, None) if experiment.deleted else None:
            self.created_by[before.template] -= 1
            del self.experiments[before.name], self.offsets[number]
        if experiment.deleted:
            self.deleted[number] = experiment
            self._free_at[number] = experiment.changed_at + QUARANTINE_S
        else:
            if number not in self.numbered:
                self.created_by[experiment.template] += 1
                self.offsets[number] = array("q")
            self.experiments[experiment.name] = self.numbered[number] = experiment
        self.highest_number = max(self.highest_number, number)
        self._changed.pop(number, None)
        self._changed[number] = self.count

    def _forget_tombstones(self, before: float) -> None:
        while self.deleted and next(iter(self.deleted.values())).changed_at < before:
            del self._changed[self.deleted.popitem(last=False)[0]]

    def _free_number(self, now: float) -> int:
        """The next in a cycle, so that a freed one rests as long as it can."""
        for number in itertools.chain(
            range(self.last_number + 1, NUMBERS), range(1, self.last_number + 1)
        ):
            taken = number in self.numbered or number in self.deleted
            if not taken and self._free_at[number] <= max(now, 0):
                return number
        raise TooLarge(f"over {NUMBERS:,} experiments have existed within 130 days")
