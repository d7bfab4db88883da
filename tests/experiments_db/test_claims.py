import shutil
from contextlib import ExitStack, closing

import pytest

from experiments_db.storage.schema import trials
from experiments_db.storage.store import Store
from experiments_db.storage.trials import TrialLog
from experiments_db.vocabulary.errors import ControlboError, InputError, StoreError
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Trial
from tests.kit import RANDOM, SIMPLE, execute

NAME = "campaign"
OTHER_SESSIONS = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"


class Driver(ExitStack):
    """A claim, with a store of its own as in another process."""

    def __init__(self, lab):
        super().__init__()
        lab.enter_context(self)
        self.store = self.enter_context(closing(Store(lab.database("campaign.toml"))))
        self.claim = self.enter_context(self.store.sole_driver(NAME))

    def fire(self):
        log = TrialLog(self.store, NAME, Problem())
        trial = Trial(len(log.all()) + 1, {"x": 1.0}, {}, wanted=["y"], prediction={}, _driven=True)
        log.add(trial, {}, "{}", "measured")
        with self.store.writing(NAME) as connection:
            last = max(connection.scalars(trials.select().with_only_columns(trials.c.shot_id)))
            connection.execute(trials.update().where(trials.c.shot_id == last), {"state": "running"})
            self.claim.check(connection)

    def states(self):
        return [trial.state for trial in TrialLog(self.store, NAME, Problem()).all()]


def break_locks(lab):
    url = lab.database("campaign.toml")
    if url.startswith("sqlite"):
        (lock,) = lab.folder.glob(".*.lock")
        lock.unlink()
    else:
        assert execute(url, f"SELECT pg_terminate_backend(pid, 30000) {OTHER_SESSIONS}")


@pytest.mark.both_databases
def test_a_claim_keeps_others_out_until_it_ends(lab):
    first = Driver(lab)
    first.fire()
    with pytest.raises(InputError, match="Another `controlbo run`"):
        Driver(lab)
    first.fire()
    first.close()
    second = Driver(lab)
    second.fire()
    with pytest.raises(ControlboError, match="lost its claim"), second.store.writing(NAME) as connection:
        first.claim.check(connection)


@pytest.mark.both_databases
def test_a_driver_whose_lock_went_to_another_cannot_fire(lab):
    first = Driver(lab)
    first.fire()
    break_locks(lab)
    second = Driver(lab)
    with pytest.raises(ControlboError, match="lost its claim"):
        first.fire()
    first.close()
    second.fire()
    assert second.states() == ["running", "proposed", "running"]
    with pytest.raises(InputError, match="Another `controlbo run`"):
        Driver(lab)


@pytest.mark.both_databases
def test_a_lost_lock_that_nobody_took_is_taken_again(lab):
    with Driver(lab) as earlier:
        earlier.fire()
    driver = Driver(lab)
    for _ in range(2):
        break_locks(lab)
        driver.fire()
    with pytest.raises(InputError, match="Another `controlbo run`"):
        Driver(lab)


@pytest.mark.both_databases
def test_a_free_lock_is_not_taken_again_after_another_driver_fired(lab):
    first = Driver(lab)
    first.fire()
    break_locks(lab)
    with Driver(lab) as second:
        second.fire()
    with pytest.raises(ControlboError, match="lost its claim"):
        first.fire()
    Driver(lab).fire()


@pytest.mark.both_databases
def test_a_new_driver_waits_for_a_shot_that_has_passed_its_check(lab, monkeypatch):
    monkeypatch.setattr("experiments_db.storage.store.BUSY_SECONDS", 0.05)
    first = Driver(lab)
    with first.store.writing(NAME) as connection:
        first.claim.check(connection)
        first.claim.release()
        with pytest.raises(StoreError, match="locked"):
            Driver(lab)


@pytest.mark.parametrize("swapped", [False, True])
def test_no_result_goes_to_a_file_that_has_lost_its_name(lab, swapped):
    campaign = lab.open(SIMPLE + RANDOM)
    campaign.ask()
    file = lab.folder / "campaign.db"
    copy = shutil.copy(file, lab.folder / "copy.db")
    copy.replace(file) if swapped else file.unlink()
    for use in (lambda: campaign.tell(1, {"y": 1}), campaign.history):
        with pytest.raises(StoreError, match="deleted, moved or replaced"):
            use()
    assert file.exists() == swapped
    if swapped:
        assert lab.open().tell(1, {"y": 1}).state == "completed"


def test_a_write_is_not_acknowledged_if_its_file_was_deleted_meanwhile(lab):
    driver = Driver(lab)
    driver.fire()
    with pytest.raises(StoreError, match="deleted"), driver.store.writing(NAME) as connection:
        connection.execute(trials.update(), {"state": "completed"})
        driver.store.path.unlink()
        with pytest.raises(StoreError, match="deleted"):
            driver.claim.check(connection)
