import json
from pathlib import Path

import msgspec
import pytest

from selector.api.snapshot.file import SnapshotFile
from selector.api.snapshot.memory import Snapshot
from selector.policy.schema import Matrix

RELEASED = Path(__file__).parents[2] / "released" / "format_1" / "snapshot.json"


def restored(path, prefix="released"):
    SnapshotFile(path, prefix, snapshot := Snapshot()).restore()
    return snapshot


def test_a_released_file_opens_whole():
    snapshot, stored = restored(RELEASED), json.loads(RELEASED.read_bytes())
    assert list(snapshot.experiments) == [each["name"] for each in stored["experiments"]]
    assert snapshot.beliefs["banner"].models is not None
    for name, then in stored["beliefs"].items():
        now = snapshot.beliefs[name]
        assert (now.measuring.tolist(), now.epsilon) == (then["measuring"], then["epsilon"])
        assert Matrix.of(now.rates) == msgspec.convert(then["rates"], Matrix)
        assert now.models is None or Matrix.of(now.models) == msgspec.convert(
            then["models"], Matrix
        )


@pytest.mark.parametrize(
    ("damage", "usable"),
    [
        (lambda text: text, True),
        (lambda text: text[:-9], False),
        (lambda text: b"".join(text.splitlines(keepends=True)[:-1]), False),
        (lambda text: text.replace(b'"version":2', b'"version":3'), False),
        (lambda text: text.replace(b'"ours"', b'"theirs"'), False),
    ],
)
async def test_a_snapshot_file_is_used_only_if_whole_and_ours(tmp_path, damage, usable):
    path, saved = tmp_path / "snapshot", restored(RELEASED)
    await SnapshotFile(path, "ours", saved).save()
    path.write_bytes(damage(path.read_bytes()))
    found = restored(path, "ours")
    assert found.refreshed_at == (saved.refreshed_at if usable else None)
    assert found.experiments == (saved.experiments if usable else {})
    assert found.beliefs.encoded == (saved.beliefs.encoded if usable else {})
