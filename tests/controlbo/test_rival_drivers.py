"""A run's lock vanishes while its operator looks at a proposal."""

from contextlib import closing

import pytest

from controlbo import ControlboError
from experiments_db.storage.store import Store
from tests.kit import RANDOM, SIMPLE, execute
from tests.servers import Postgres

CAMPAIGN = SIMPLE + RANDOM + '[adapter]\nkind = "python"\ntarget = "rival_rig:fire"\n'
MACHINE = """
def fire(trial):
    with open("fired.txt", "a") as log:
        print(trial.id, file=log)
    return {"y": 1}
"""
END_SESSIONS = (
    "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity "
    "WHERE datname = current_database() AND pid <> pg_backend_pid()"
)


@pytest.fixture(params=["lock file deleted", pytest.param("sessions ended", marks=pytest.mark.postgres), "restart"])
def mishap(request, lab):
    """Writes a campaign, and gives the URL of its database and what makes its lock vanish."""
    if request.param == "restart":
        server = lab.enter_context(Postgres())
        url, happen = server.url, server.restart
    elif request.param == "sessions ended":
        url, happen = lab.database("campaign.toml"), lambda: execute(url, END_SESSIONS)
    else:
        url, happen = lab.database("campaign.toml"), lambda: [lock.unlink() for lock in lab.folder.glob(".*.lock")]
    lab.write("rival_rig.py", MACHINE)
    lab.write("campaign.toml", f'database = "{url}"\n{CAMPAIGN}')
    return url, happen


def test_a_run_outlives_the_loss_of_its_lock_but_never_fires_beside_a_rival(lab, mishap):
    url, happen = mishap
    campaign, rival = lab.open(), lab.enter_context(closing(Store(url)))

    def confirm(trial):
        if trial.id > 1:
            happen()
        if trial.id == 3:
            lab.enter_context(rival.sole_driver(campaign.name))
        return trial.parameters

    with pytest.raises(ControlboError, match="lost its claim"):
        campaign.run(3, confirm=confirm)
    assert (lab.folder / "fired.txt").read_text().split() == ["1", "2"]
    states = list(campaign.history()["state"])
    assert states[:2] == ["completed"] * 2
    assert states[2] in ("proposed", "abandoned")
