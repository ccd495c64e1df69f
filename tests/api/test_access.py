import pytest

from selector.api.access import Tokens
from selector.errors import AdpickError
from selector.settings import Settings

ANN = '[tokens.ann]\ntoken = "s3cret"\nrole = "viewer"\n'


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (ANN.replace("viewer", "boss"), "tokens.ann: role: must be one of"),
        (ANN + 'experiment = "a*"', "did you mean experiments"),
        (ANN + ANN.replace("ann", "bob"), "ann and bob have the same token"),
        (ANN.replace("ann", "adpick"), "cannot be named"),
        (ANN.replace("tokens.", ""), r"\[tokens.NAME\]"),
    ],
)
def test_a_bad_tokens_file_is_refused_without_showing_a_token(tmp_path, text, fault):
    (file := tmp_path / "tokens.toml").write_text(text)
    with pytest.raises(AdpickError, match=fault) as caught:
        Tokens(Settings(tokens_file=file))
    assert "s3cret" not in str(caught.value)


def test_a_file_that_goes_bad_leaves_the_tokens_as_they_were(tmp_path, monkeypatch):
    monkeypatch.setattr("selector.api.access._REREAD_S", -1)
    (file := tmp_path / "tokens.toml").write_text(ANN)
    tokens = Tokens(Settings(tokens_file=file))
    file.write_text("[tokens")
    assert tokens.check("viewer", b"Bearer s3cret").name == "ann"
