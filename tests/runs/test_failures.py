"""A real run in which a party is missing or gives up: what the others learn, and what mends it."""

import pytest

from consortium import Consortium, Hub, finish
from support import (
    GUARDED,
    clinic,
    divided,
    sample,
    saved,
)

STUDY = ["--label", "y", "--model", "logistic", "--max-rounds", 4, *GUARDED]
MARKER = "zq7marker"


@pytest.fixture
def three(tmp_path):
    return Consortium(tmp_path, saved(tmp_path, *divided(clinic(), 3)), *STUDY)


@pytest.mark.parametrize("solver", sample(["lbfgs", "pegasos"], "lbfgs"))
def test_a_missing_party_is_named_by_all_and_the_run_resumes(tmp_path, solver):
    four = Consortium(
        tmp_path,
        saved(tmp_path, *divided(clinic(400), 4)),
        *GUARDED,
        "--label",
        "y",
        "--solver",
        solver,
        "--max-rounds",
        5,
    )
    while not list(four.via.glob("*.0002.*")):
        for name in "bcda":
            four.step(name)
    for process in [four.start(name, "--timeout", 6) for name in "abd"]:
        assert "Nothing came from c for 6 s" in finish(process, 3)
    assert not list(tmp_path.glob("*/model.json"))
    four.step_all()
    four.assert_equals_simulation()


@pytest.mark.parametrize("column", sample(["age", "y"], "y"))
def test_a_bad_cells_text_reaches_nobody_and_the_run_goes_on_once_it_is_corrected(tmp_path, column):
    frames = divided(clinic().assign(y=lambda f: (f.y == "ill") * 1), 3)
    three = Consortium(tmp_path, saved(tmp_path, *frames), *STUDY)
    good = three.files["b"].read_text()
    frames[1].astype(str).assign(
        **{column: lambda f: f[column].where(f.index != 90, MARKER)}
    ).to_csv(three.files["b"], index=False)
    with Hub(three) as hub:
        processes = {name: three.start(name) for name in "abc"}
        assert f'line 12, column "{column}": "{MARKER}"' in finish(processes.pop("b"), 2)
        for process in processes.values():
            said = finish(process, 3)
            assert "b could not read or use its table" in said
            assert MARKER not in said
        three.files["b"].write_text(good)
        three.run()
    three.assert_equals_simulation()
    assert MARKER not in hub.log
    assert [
        p for p in tmp_path.rglob("*") if p.is_file() and MARKER.encode() in p.read_bytes()
    ] == []


def test_a_rare_text_is_in_no_envelope_even_when_opened(three):
    for name, column in [("a", "east"), ("b", "ill")]:
        three.files[name].write_text(three.files[name].read_text().replace(column, MARKER, 1))
    three.step_all()
    for path in three.via.iterdir():
        assert MARKER.encode() not in three.opened(path)[1]
    assert MARKER.encode() not in three.model()


def test_after_a_joint_error_the_same_commands_start_a_new_run(three):
    frame = divided(clinic(), 3)[2]
    frame.assign(smoker=1).to_csv(three.files["c"], index=False)
    for process in [three.start(name) for name in "abc"]:
        assert '"smoker" is at c but not at a and b' in finish(process, 2)
    frame.to_csv(three.files["c"], index=False)
    three.run()
    three.assert_equals_simulation()


def test_a_party_that_the_guard_refuses_tells_the_others_nothing_more(three):
    clinic(7).to_csv(three.files["c"], index=False)
    processes = [three.start(name) for name in "abc"]
    assert "too small" in finish(processes.pop(), 4)
    for process in processes:
        said = finish(process, 3)
        assert "c could not go on" in said
        assert "too small" not in said


def test_a_lost_notice_of_failure_is_sent_again(three):
    good = three.files["c"].read_text()
    clinic(7).to_csv(three.files["c"], index=False)
    while three.step("c", code=(75, 4)).exit_code == 75:
        three.step("a"), three.step("b")
    for path in three.via.glob("*.failed-*"):
        path.unlink()
    three.files["c"].write_text(good)
    three.step("c")
    for name in "ab":
        assert "c could not go on" in three.step(name, code=3).stderr
    for name in "abc" * 2:
        three.step(name, code=(75, 3))
    three.step_all()
    three.assert_equals_simulation()
