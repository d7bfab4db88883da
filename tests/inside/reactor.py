"""A program that streams a batch of the culture, and notes in machine.log all that it is made to do.

python reactor.py HOW WAIT HOUR...    At each HOUR it waits so many seconds for an order. HOW is one of:
obey, decline, mute (it obeys without an answer) and deaf (it reads no order).
"""

import json
import runpy
import sys
import time
from pathlib import Path

batch = runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/culture.py"))["batch"]
how, wait, hours = sys.argv[1], float(sys.argv[2]), list(map(float, sys.argv[3:]))
trial = json.loads(sys.stdin.readline())


def note(what, **details):
    with Path("machine.log").open("a") as file:
        file.write(json.dumps({"what": what, "trial": trial["id"], **details}) + "\n")


def next_order():
    deadline = time.monotonic() + wait
    while not (line := sys.stdin.readline()) and time.monotonic() < deadline:
        time.sleep(0.005)
    return json.loads(line) if line and how != "deaf" else None


note("fired")
parameters, log, stopped = trial["parameters"], batch(trial["waveforms"]["feed"], trial["id"], 0.05), False
print("warming up")
for row in range(len(log)):
    sample = log.iloc[row].to_dict()
    print(json.dumps({"sample": sample | {"time": 3600 * sample["time"]}}), flush=True)
    if sample["time"] in hours and (order := next_order()):
        note("order", order=order)
        if how != "mute":
            print(json.dumps({"taken": how == "obey"}), flush=True)
        if how != "decline" and (stopped := order["order"] == "stop"):
            break
        if how != "decline":
            parameters, log = order["parameters"], batch(order["waveforms"]["feed"], trial["id"], 0.05)
note("ended", parameters=parameters, samples=row + 1, stopped=stopped)
print(json.dumps({"outcomes": {}}))
