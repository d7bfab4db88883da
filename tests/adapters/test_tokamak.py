import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.integrate import solve_ivp

from adapters.tokamak import physics
from adapters.tokamak.environment import TokamakEnv
from adapters.tokamak.machine import RANGES
from adapters.tokamak.plant import RHO, Plant, Scenario, fire
from tests.kit import TOKAMAK, edited

AIMED = {"ech_center": 0.58, "ech_width": 0.06, "ech_power": 2.8, "beta_n": 3.2}
UNPROTECTED = {"ech_power": 0.0, "beta_n": 3.4}
BY_CHANCE = edited(TOKAMAK, 'kind = "multiscale"', 'kind = "random"')


def shoot(fixed, shots=1000, dirt=0.0, **switches):
    rng = np.random.default_rng(0)
    plant = Plant(**{"offset": 0.0} | switches)
    setting = {n: np.full(shots, fixed[n]) if n in fixed else rng.uniform(*span, shots) for n, span in RANGES.items()}
    return fire(plant, Scenario.of_campaign(np.full(shots, plant.offset), np.full(shots, dirt)), setting, rng)


def stable(*args, **kwargs):
    return np.isinf(shoot(*args, **kwargs).onset).mean()


def test_the_stable_shares_of_the_campaigns_scenario():
    assert stable({}, shots=4000, offset=0.06) == pytest.approx(0.23, abs=0.04)
    assert stable({"ech_power": 0.0}, shots=4000) == pytest.approx(0.10, abs=0.03)
    assert stable(AIMED) > 0.9


def test_an_aim_offset_moves_the_best_setting():
    assert stable(AIMED, offset=0.12) < 0.4
    assert stable(AIMED | {"ech_center": 0.46}, offset=0.12) > 0.9


def test_the_island_follows_the_rutherford_equation():
    q0, q95, sigma, power = 1.4, 6.5, 0.1, 0.5
    rho = (0.6 / 5.1) ** 0.25
    driven = 8000 * power / (2 * np.pi * 60 * rho * 60 * sigma * np.sqrt(2 * np.pi)) / 60
    drive = 3 * 30 / (5.1 * rho**3) * (0.3 - driven * np.exp(-0.5 * ((0.5 - rho) / sigma) ** 2))
    exact = solve_ivp(lambda _, w: 30 * rho * (-2 + drive * w / (w**2 + 6.25)), (0, 0.2), [2.0], rtol=1e-9).y[0, -1]
    width = np.array([2.0])
    for _ in range(10):
        width = physics.grow_island(width, 3.2, q0, q95, 0.5, sigma, power)
    assert width[0] == pytest.approx(exact, rel=0.02)


def test_gyrotrons_fail_one_by_one():
    delivered = shoot(AIMED).signals["ech_power"][:, 0]
    assert set(delivered) <= {0, 0.56, 1.12, 1.68, 2.24, 2.8}
    assert delivered.mean() == pytest.approx(0.87 * 2.8, rel=0.02)


def test_beams_hold_beta_at_the_power_that_ipb98_asks_for():
    shots = shoot(AIMED, shots=200, beams=True)
    late = {name: values[np.isinf(shots.onset), 100:].mean() for name, values in shots.signals.items()}
    power = late["beam_power"] + late["ech_power"]
    tau = 1.35 * 0.0562 * 1.7**0.15 * 4.5**0.41 * power**-0.69 * 1.67**1.97 * 1.7**0.78 * (0.6 / 1.67) ** 0.58 * 2**0.19
    pressure = power * 1e6 * tau / 1.5 / (2 * np.pi**2 * 1.67 * 0.6**2 * 1.7)
    assert late["beta"] == pytest.approx(3.2, abs=0.02)
    assert 100 * pressure / (1.7**2 / (8e-7 * np.pi)) * 0.6 * 1.7 / 1.0 == pytest.approx(3.2, rel=0.02)


def test_only_a_torn_plasma_locks_and_then_disrupts():
    shots = shoot(UNPROTECTED, rotation=True)
    assert 0.1 < shots.disrupted.mean() < np.isfinite(shots.onset).mean()
    for i in np.flatnonzero(shots.disrupted):
        assert shots.onset[i] < shots.length[i] * physics.STEP - 0.2
        assert shots.signals["rotation"][i, shots.length[i] - 1] < 2 < shots.signals["rotation"][i, 0]
    assert not shoot(UNPROTECTED).disrupted.any()


def test_the_q_profile_crosses_two_at_the_resonant_surface():
    signals = {name: values[:, 50].mean(axis=0) for name, values in shoot(AIMED, profiles=True).signals.items()}
    surface = physics.resonant_surface(signals["q0"], signals["q95"])
    assert np.interp(2, signals["q_profile"][3:], RHO[3:]) == pytest.approx(surface, abs=0.005)
    assert (np.diff(signals["te_profile"]) < 0).all()


def test_a_disruption_dirties_the_wall_for_a_few_shots():
    plant = Plant(wall=True)
    dirt = [plant.dirt_after(0.0, True)]
    for _ in range(6):
        dirt.append(plant.dirt_after(dirt[-1], False))
    assert stable({}, dirt=dirt[0]) < stable({}) - 0.03
    assert dirt[-1] < dirt[0] / 10
    assert Plant().dirt_after(0.0, True) == 0


def test_the_aim_drifts_slowly():
    errors = Plant(drift=True).aim_error(np.arange(120))
    assert np.ptp(errors) > 0.05
    assert np.abs(np.diff(errors)).max() < 0.002
    assert set(Plant().aim_error(np.arange(120))) == {0.06}


def test_poor_data_has_gaps_early_ends_and_failed_starts():
    shots = shoot(AIMED, poor_data=True)
    assert 0.02 < (shots.length == 0).mean() < 0.06
    assert 0.05 < ((shots.length > 0) & (shots.length < physics.STEPS)).mean() < 0.11
    assert 0.1 < np.isnan(shots.signals["q0"]).any(axis=1).mean() < 0.3


def test_only_waveforms_make_the_archives_actuators_vary(lab):
    for name, switch in (("still", ""), ("moving", "waveforms = true\nwall = true")):
        campaign = lab.open(BY_CHANCE + switch, name=f"{name}.toml")
        campaign.collect(60)
        ranges = [np.ptp(t["ech_center"].values) for _, t in campaign._history.traces("archive", ["ech_center"])]
        assert len(ranges) == 60
        assert (0.15 < np.mean(np.array(ranges) > 0) < 0.55) if switch else not any(ranges)


def test_the_event_in_the_traces_is_the_islands_onset(lab):
    times = []
    for name, text in (("traces", BY_CHANCE), ("truth", edited(BY_CHANCE, "event = ", "# "))):
        campaign = lab.open(text, name=f"{name}.toml")
        campaign.collect(200)
        times.append(campaign.history()["time_to_tearing"])
    assert np.mean(np.abs(times[0] - times[1]) < 0.021) > 0.95


def test_a_name_that_the_simulator_lacks_is_refused(lab):
    lab.write("campaign.toml", edited(BY_CHANCE, "ech_width =", "ech_wide ="))
    lab.refuses("run", "--shots", 1, saying=["'ech_wide'", "'ech_width'"])


@pytest.mark.parametrize("switches", [{}, {"beams": True, "rotation": True, "profiles": True}])
def test_the_gymnasium_environment(switches):
    env = TokamakEnv(offset=0.0, **switches)
    check_env(env, skip_render_check=True)

    def survived(action, seed):
        env.reset(seed=seed)
        total, over = 0.0, False
        while not over:
            _, reward, torn, ended, _ = env.step(np.array(action, np.float32))
            total, over = total + reward, torn or ended
        return total

    aimed, unprotected = ([survived([0, 0.27, -0.5, power], seed) for seed in range(8)] for power in (1, -1))
    assert np.median(aimed) == pytest.approx(4.0)
    assert np.median(unprotected) < 3
