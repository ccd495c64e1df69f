import numpy as np
import pytest

from selector.api.snapshot.file import SnapshotFile
from selector.api.snapshot.memory import Snapshot
from selector.bandit.belief import Belief


@pytest.mark.parametrize(
    ("damage", "usable"),
    [
        (lambda text: text, True),
        (lambda text: text[:-9], False),
        (lambda text: text.replace(b'"version":1', b'"version":2'), False),
        (lambda text: text.replace(b'"ours"', b'"theirs"'), False),
    ],
)
async def test_a_snapshot_file_is_used_only_if_whole_and_ours(tmp_path, damage, usable):
    path, saved, restored = tmp_path / "snapshot", Snapshot(), Snapshot()
    saved.update_beliefs(
        {"home": Belief(np.eye(2), np.array([True, False]), 0.1, np.ones((3, 2, 1)))}, 5
    )
    await SnapshotFile(path, "ours", saved).save()
    path.write_bytes(damage(path.read_bytes()))
    SnapshotFile(path, "ours", restored).restore()
    assert restored.refreshed_at == (5 if usable else None)
    assert repr(restored.beliefs) == repr(saved.beliefs if usable else {})
