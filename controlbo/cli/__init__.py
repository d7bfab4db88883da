"""The `controlbo` command: runs it, and turns errors into one message and an exit status."""

import json
import os
import sys
import warnings
from typing import Any, NoReturn

from controlbo import _check_installation
from controlbo.cli.starting import lasting_imports
from controlbo.presentation.remedies import in_shell
from experiments_db.vocabulary.errors import ControlboError, ControlboWarning, Infeasible, InputError


def main() -> NoReturn:
    with lasting_imports():  # these add their commands
        from controlbo.cli import (  # noqa: F401
            data,
            demo,
            driving,
            forecasting,
            importing,
            learning,
            predicting,
            reporting,
            serving,
            shots,
            simulating,
        )
    from controlbo.cli.app import app
    from controlbo.cli.terminal import one_line, say, tell_user

    usual = warnings.showwarning

    def show_warning(message: Warning | str, category: type[Warning], *args: Any, **kwargs: Any) -> None:
        if issubclass(category, ControlboWarning):
            tell_user(one_line(f"Warning: {in_shell(str(message))}"))
        else:
            usual(message, category, *args, **kwargs)

    warnings.showwarning = show_warning
    try:
        _check_installation()
        app(prog_name="controlbo")
    except Infeasible as finding:
        if "--json" in sys.argv:
            say(json.dumps({"infeasible": True, "constraints": finding.constraints, "message": str(finding)}))
        tell_user(str(finding))
        sys.exit(3)
    except ControlboError as error:
        tell_user(one_line(f"Error: {in_shell(str(error))}"))
        sys.exit(2 if isinstance(error, InputError) else 1)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would complain again at exit
    except OSError as error:
        tell_user(f"Error: {error}")
    sys.exit(1)
