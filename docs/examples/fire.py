"""The simulated tokamak as a program for the `command` adapter. It logs each firing in fired.log.

[adapter]
kind = "command"
run = ["python", "fire.py"]
observe = ["python", "fire.py", "observe"]
"""

import json
import sys
from pathlib import Path

from adapters.tokamak.shot import context_of, fire

log = Path("fired.log")
earlier = len(log.read_text().splitlines()) if log.exists() else 0
if sys.argv[1:] == ["observe"]:
    print(json.dumps(context_of(earlier)))
else:
    trial = json.load(sys.stdin)
    with log.open("a") as file:
        print(trial["id"], file=file)
    print(json.dumps(fire(trial["parameters"] | trial["context"], earlier)))
