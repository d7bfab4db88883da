"""Uses an installed controlbo as a user would, in a new folder outside the checkout.

    python -I tests/installed.py core,netcdf

`make newest` and `make oldest` run this at each end of the dependencies' ranges. It takes `core` and names of extras.
It imports nothing but the product and its dependencies, so one that is not declared shows as well.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import uuid
from importlib import metadata, resources
from pathlib import Path

import numpy as np
import pandas as pd

import controlbo

CHECKOUT = Path(__file__).resolve().parent.parent
EXAMPLES = CHECKOUT / "docs" / "examples"
COMMAND = Path(sys.executable).with_name("controlbo")
SIMPLE = '[parameters]\nx = { low = 0, high = 10 }\n[outcomes]\ny = { goal = "maximize" }\n'
RANDOM = '[method]\nkind = "random"\n'
THREE_SHOTS = {"shot": [1, 2, 3], "x": [1.0, 2.0, 3.0], "y": [4.0, 6.0, 5.0]}


def command(line, status=0):
    """Gives what the command printed. Its warnings reach the terminal, as they would a user."""
    print("$ controlbo", line, flush=True)
    run = subprocess.run([COMMAND, *line.split()], capture_output=True, text=True)
    print(run.stderr, end="", file=sys.stderr, flush=True)
    assert run.returncode == status, run.stdout
    return json.loads(run.stdout) if "--json" in line else run.stdout


def write(name, text):
    Path(name).write_text(text)


def imports_three_shots(name, preamble=""):
    write(f"{name}.toml", preamble + SIMPLE)
    with controlbo.Campaign.open(f"{name}.toml") as campaign:
        campaign.import_files([name])
        assert campaign.history()[list(THREE_SHOTS)].to_dict("list") == THREE_SHOTS


def core():
    readme_and_replay()
    file_formats()
    training()


def readme_and_replay():
    rng = np.random.default_rng(0)
    power, gas = rng.uniform(0.5, 3, 40).round(2), rng.choice(["H", "D"], 40)
    gain = 3 + (gas == "D") - (power - 2) ** 2 + rng.normal(0, 0.05, 40)
    pd.DataFrame({"power": power, "gas": gas, "gain": gain}).to_csv("shots.csv", index=False)

    command("init rig.toml --from shots.csv --maximize gain")
    command("import rig.toml shots.csv")
    trial = command("ask rig.toml --json")
    assert trial["prediction"], "the proposal did not come from a model"
    assert trial["parameters"]["gas"] == "D" and abs(trial["parameters"]["power"] - 2) < 0.5, trial
    command("tell rig.toml 1 gain=4.2")
    command("ask", status=2)

    replay = command("replay rig.toml --methods gp,botorch,random --steps 8 --seeds 1 --json")
    assert [len(method["runs"][0]["shots"]) for method in replay["methods"].values()] == [8, 8, 8]
    command("report rig.toml")
    assert Path("report.html").stat().st_size > 10_000  # so it holds figures


def file_formats():
    table = pd.DataFrame(THREE_SHOTS)
    table.to_excel("three.xlsx", index=False)
    table.to_parquet("three.parquet")
    imports_three_shots("three.xlsx")
    imports_three_shots("three.parquet")
    write("three.yaml", "vocs: {}\ndata:\n" + "".join(f"  {name}: {cells}\n" for name, cells in THREE_SHOTS.items()))
    imports_three_shots("three.yaml")
    command("ask rig.toml --count 2 -o batch.xlsx")
    assert command("tell rig.toml --from batch.xlsx --json") == []


def training():
    demo = (resources.files("controlbo") / "demo.toml").read_text()
    small = "[method.dynamics]\nmembers = 2\nwidth = 16\neffort = 0.05\n"
    assert "[method.dynamics]\n" in demo
    write("tokamak.toml", demo.replace("[method.dynamics]\n", small))
    command("collect tokamak.toml --shots 200")
    command("train tokamak.toml")
    assert command("ask tokamak.toml --context beta_n=3.2 --json")["prediction"]


def bluesky():
    os.environ["OPHYD_CONTROL_LAYER"] = "dummy"  # so that no real IOC can be reached
    write("beamline.py", 'from ophyd.sim import det, motor\ndevices = {"motor": motor, "det": det}')
    names = 'setpoints = { x = "motor" }\noutcomes = { y = "det" }'
    write("bluesky.toml", f'{SIMPLE}{RANDOM}[adapter]\nkind = "bluesky"\ndevices = "beamline:devices"\n{names}')
    completes_a_shot("bluesky.toml")


def cluster():
    from distributed import LocalCluster

    pd.DataFrame(THREE_SHOTS).to_csv("three.csv", index=False)
    imports_three_shots("three.csv")
    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as workers:
        options = f"--methods random --steps 3 --seeds 1 --scheduler {workers.scheduler_address} --json"
        assert command(f"replay three.csv.toml {options}")["methods"]["random"]["best_outcome"] == 6


def epics():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    for name in [name for name in os.environ if name.startswith("EPICS_")]:
        del os.environ[name]  # so that no real IOC can be reached
    os.environ.update(
        EPICS_CA_AUTO_ADDR_LIST="NO",
        EPICS_CAS_AUTO_BEACON_ADDR_LIST="NO",
        EPICS_CA_ADDR_LIST="127.0.0.1",
        EPICS_CAS_INTF_ADDR_LIST="127.0.0.1",
        EPICS_CAS_BEACON_ADDR_LIST="127.0.0.1",
        EPICS_CA_SERVER_PORT=port,
        EPICS_CAS_SERVER_PORT=port,
    )
    problem = (resources.files("controlbo") / "demo.toml").read_text().split("[method]")[0]
    write("epics.toml", problem + RANDOM + (EXAMPLES / "epics.toml").read_text())
    serve = [sys.executable, EXAMPLES / "ioc.py", "--interfaces", "127.0.0.1"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as ioc:
        try:
            assert any("startup complete" in line for line in ioc.stdout)
            completes_a_shot("epics.toml")
        finally:
            ioc.kill()


def completes_a_shot(file):
    command(f"run {file} --shots 1")
    assert [shot["state"] for shot in command(f"history {file} --json")] == ["completed"]


def evolution():
    method = '[method]\nkind = "qmamba"\npolicy = { epochs = 1 }\n'
    adapter = '[adapter]\nkind = "evolution"\ngenerations = 8\ndimensions = [2]\nbudgets = [60]\ntuning = 64\n'
    write("evolution.toml", method + adapter)
    command("collect evolution.toml --shots 20")
    assert command("train evolution.toml --json")["episodes"] == 20


def gest():
    from gest_api.vocs import VOCS

    from controlbo.gest import Generator

    generator = Generator(VOCS(variables={"x": [0, 1]}, objectives={"f": "MINIMIZE"}), "gest.toml")
    generator.ingest([point | {"f": 1.5} for point in generator.suggest(2)])
    generator.finalize()
    assert [shot["f"] for shot in command("history gest.toml --json")] == [1.5, 1.5]


def mdsplus():
    """With no server at hand, the client must get as far as a refused connection."""
    write("mdsplus.toml", SIMPLE + "[recorded]\nsignals = { x = '\\x' }")
    with socket.socket() as silent, controlbo.Campaign.open("mdsplus.toml") as campaign:
        silent.bind(("127.0.0.1", 0))  # holds the port, and does not listen
        try:
            campaign.import_files([f"mdsplus://127.0.0.1:{silent.getsockname()[1]}/tree/1"])
        except controlbo.ControlboError as error:
            assert "refused" in str(error), error
        else:
            raise AssertionError("shots came from nowhere")


def netcdf():
    import xarray

    xarray.Dataset({name: ("row", values) for name, values in THREE_SHOTS.items()}).to_netcdf("three.nc")
    imports_three_shots("three.nc")


def zarr():
    import xarray

    xarray.Dataset({name: ("row", values) for name, values in THREE_SHOTS.items()}).to_zarr("three.zarr")
    imports_three_shots("three.zarr")


def hdf5():
    import h5py
    import hdf5plugin

    with h5py.File("packed.h5", "w") as file:
        file["times"] = [0.0, 1.0]
        file.create_dataset("1/x", data=[2.0, 2.0], **hdf5plugin.Zstd())
    write("packed.toml", SIMPLE)
    assert command("import packed.toml packed.h5 --json")["added"] == 1


def onnx():
    write("onnx.toml", SIMPLE + '[method.dynamics]\nstates = ["s"]\nactuators = ["x"]\neffort = 0.02\n')
    rows = [{"shot": x, "time": t, "x": x, "s": x * t, "y": x} for x in range(10) for t in range(8)]
    pd.DataFrame(rows).to_csv("onnx.csv", index=False)
    command("import onnx.toml onnx.csv")
    command("train onnx.toml")
    assert command("export onnx.toml -o model.onnx --json")["states"] == {"s": 1}


def postgres():
    import psycopg

    if not (server := os.environ.get("CONTROLBO_TEST_POSTGRES")):
        print("The driver loads. Set CONTROLBO_TEST_POSTGRES to try it on a server.")
        return
    from sqlalchemy import make_url

    database = f"test_{uuid.uuid4().hex}"
    url = make_url(server).set(database=database).render_as_string(hide_password=False)
    pd.DataFrame(THREE_SHOTS).to_csv("served.csv", index=False)
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {database}")
        try:
            imports_three_shots("served.csv", preamble=f'database = "{url}"\n')
        finally:
            connection.execute(f"DROP DATABASE {database} WITH (FORCE)")


def torax():
    write("torax.toml", (EXAMPLES / "torax.toml").read_text() + RANDOM)
    completes_a_shot("torax.toml")


def serve():
    from http.client import HTTPConnection

    write("serve.toml", SIMPLE)
    with subprocess.Popen([COMMAND, "serve", "serve.toml", "--port", "0", "--json"], stdout=subprocess.PIPE) as server:
        try:
            address = json.loads(server.stdout.readline())
            for path in ("/", "/static/main.js", "/api/state"):
                with contextlib.closing(HTTPConnection(address["url"].removeprefix("http://"))) as link:
                    link.request("GET", path, headers={"Authorization": f"Bearer {address['viewer_token']}"})
                    assert link.getresponse().status == 200, path
        finally:
            server.terminate()


USES = {
    use.__name__: use
    for use in (
        core,
        bluesky,
        cluster,
        epics,
        evolution,
        gest,
        hdf5,
        mdsplus,
        netcdf,
        onnx,
        postgres,
        serve,
        torax,
        zarr,
    )
}

if __name__ == "__main__":
    assert Path(controlbo.__file__).is_relative_to(sys.prefix), f"{controlbo.__file__} is not an installed copy"
    os.environ.pop("PYTHONPATH", None)  # or the commands might run the checkout
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # uv compiles nothing, so each command would compile torch anew
    for name in sys.argv[1].split(","):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            USES[name]()
        print(f"{name} works, with torch {metadata.version('torch')} and NumPy {np.__version__}", flush=True)
