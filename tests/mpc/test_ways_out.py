"""However a job ends, no role is left waiting."""

import pytest

from support import clinic, divided, error_of, saved
from unpooled.errors import PeerError
from unpooled.mpc.local import run_locally


@pytest.mark.parametrize("parties", [2, 3])
@pytest.mark.parametrize("model", ["linear", "poisson"])
def test_a_column_that_the_filter_makes_constant_is_refused(tmp_path, model, parties):
    frame = clinic().assign(stays=lambda own: own.index % 3)
    options = ["--model", model, "--formula", "age ~ bmi + stays", "--where", "stays == 0"]
    options += ["--privacy", "mpc", "--errors", "model"]
    said = error_of("simulate", *saved(tmp_path, *divided(frame, parties)), *options)
    assert 'collinearity among "stays"' in said


def test_waiting_for_a_role_that_has_finished_is_an_error():
    def listen_twice(channel):
        assert channel.receive("a") == b"last words"
        channel.receive("a")

    with pytest.raises(PeerError, match="a left the secure computation"):
        run_locally({"a": lambda channel: channel.send("b", b"last words"), "b": listen_twice})
