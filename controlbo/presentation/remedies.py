"""What a message asks its reader to do, as each face spells it.

A message names its remedy in backticks, as Python has it: "Accept that with `partial=True`." A shell shows the flag in
its place, and the page the control.
"""

import re
from typing import NamedTuple


class Remedy(NamedTuple):
    words: str  # on the page
    control: str | None = None  # that a click on those words opens. Without one, they name a field that is in view
    shell: str | None = None  # where it differs from Python


REMEDIES = {
    "`abandon`": Remedy("skip", "shift"),
    "`acknowledge`": Remedy("acknowledge", "acknowledge"),
    "`add`": Remedy("add", "add"),
    "`amend`": Remedy("correct", "history"),
    "`amend(exclude=True)`": Remedy("hide", "history", "`amend --exclude`"),
    "`amend(where=...)`": Remedy("correct all that match", "history", "`amend --where`"),
    "`apply`": Remedy("move", "move"),
    "`apply('safe')`": Remedy("go back", "back", "`apply safe`"),
    "`apply('start')`": Remedy("go to the start", "home", "`apply start`"),
    "`ask`": Remedy("propose", "shift"),
    "`collect`": Remedy("collect", "collect"),
    "`controlbo train`": Remedy("train", "train"),
    "`convert`": Remedy("convert", "convert"),
    "`convert(former=...)`": Remedy("convert", "convert", "`convert --from`"),
    "`drop(undo=True)`": Remedy("bring back", "import", "`drop --undo`"),
    "`fail`": Remedy("it failed", "shift"),
    "`forecast`": Remedy("forecast", "shift"),
    "`history`": Remedy("history", "history"),
    "`import`": Remedy("import", "import"),
    "`moved`": Remedy("say where it is", "moved"),
    "`replan`": Remedy("replan", "shift"),
    "`run`": Remedy("start", "run"),
    "`run(0)`": Remedy("start", "run", "`run --shots 0`"),
    "`run(confirm=...)`": Remedy("fire", "shift", "`run --confirm`"),
    "`start`": Remedy("start setting", "start"),
    "`start = 2.4`": Remedy("start setting", "start"),
    "`status`": Remedy("the shift", "shift"),
    "`tell`": Remedy("record", "shift"),
    "`tell(file=...)`": Remedy("its file", "history", "`tell --file`"),
    "`tell(fired=...)`": Remedy("the changed setting", "shift", "`tell --fired`"),
    "`tell_many`": Remedy("give a sheet back", "campaign", "`tell --from`"),
    "`train`": Remedy("train", "train"),
    "`at_least=`": Remedy("a lower bound", shell="--at-least"),
    "`chronological=True`": Remedy("time order", shell="--chronological"),
    "`context=`": Remedy("the context's field", shell="--context NAME=VALUE"),
    "`dataset=`": Remedy("dataset", shell="--dataset"),
    "`duration=`": Remedy("how long", shell="--for"),
    "`every=`": Remedy("the pace", shell="--every"),
    "`exclude=`": Remedy("hide", shell="--exclude or --include"),
    "`file=`": Remedy("from a file", shell="--file"),
    "`finish=`": Remedy("finish", shell="--finish"),
    "`fix=`": Remedy("the fixed values", shell="--fix"),
    "`measured=`": Remedy("measured", shell="--measured NAME=VALUE"),
    "`new=True`": Remedy("a new batch", shell="--new"),
    "`note=`": Remedy("note", shell="--note"),
    "`partial=True`": Remedy("a goal will follow later", shell="--partial"),
    "`reason=`": Remedy("the reason", shell="--reason"),
    "`replace=True`": Remedy("replace", shell="--replace"),
    "`shot=`": Remedy("the machine's shot number", shell="--shot"),
    "`shots=`": Remedy("the number of shots", shell="--shots"),
    "`stopped=True`": Remedy("it was stopped early", shell="--stopped"),
    "`times=`": Remedy("times", shell="--times"),
    "`until=`": Remedy("until", shell="--until"),
    "`update=True`": Remedy("update", shell="--update"),
    "`where=`": Remedy("filter", shell="--where"),
}
_ANY = re.compile("|".join(map(re.escape, REMEDIES)))


def in_shell(message: str) -> str:
    return _ANY.sub(lambda found: REMEDIES[found[0]].shell or found[0], message)
