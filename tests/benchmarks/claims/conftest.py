"""Claims of quality, each tried on ten seeds of the campaign. `make claims` counts the seeds on which each holds."""

import re
from collections import Counter

import pytest

SEEDS = 10


@pytest.fixture(params=range(SEEDS), ids="seed{}".format)
def lab(lab, request):
    write = lab.write
    lab.write = lambda name, text: write(name, f"seed = {request.param}\n{text}" if name.endswith(".toml") else text)
    return lab


def pytest_terminal_summary(terminalreporter):
    def claims(*results):
        reports = [report for result in results for report in terminalreporter.getreports(result)]
        return Counter(re.sub(r"^.*::test_|\[seed\d+\]|seed\d+-|-seed\d+", "", report.nodeid) for report in reports)

    held = claims("passed")
    for claim, tried in sorted(claims("passed", "failed").items()):
        terminalreporter.write_line(f"{held[claim]:2} of {tried}: {claim.replace('_', ' ')}")
