"""Reads pytest-benchmark's JSON as cases, each with the times of its contenders."""

import json
from collections import defaultdict
from dataclasses import dataclass, field


@dataclass
class Case:
    name: str
    runs: dict[str, dict] = field(default_factory=dict)  # by contender: its extra_info, and "seconds"

    def seconds(self, contender):
        return self.runs.get(contender, {}).get("seconds")

    def of_library(self, prefix):
        return [run for contender, run in self.runs.items() if contender.startswith(prefix)]

    @property
    def ours(self):
        return self.runs.get("rawfuse") or self.of_library("rawfuse")[0]

    @property
    def pytorch_seconds(self):
        """Of its fastest way, if it was timed."""
        return min((run["seconds"] for run in self.of_library("torch")), default=None)

    @property
    def pytorch_error(self):
        return min((run["error"] for run in self.of_library("torch")), default=None)

    @property
    def ratio(self):
        return self.pytorch_seconds and self.pytorch_seconds / self.ours["seconds"]

    @property
    def share_of_floor(self):
        return self.ours["floor_seconds"] / self.ours["seconds"]


class Results:
    """Where files have the same benchmark, the last one counts."""

    def __init__(self, paths):
        files = [json.loads(path.read_text(encoding="utf-8")) for path in paths]
        self.setup = files[-1]["machine_info"]["rawfuse"]
        self._cases = defaultdict(dict)
        for each in {each["fullname"]: each for file in files for each in file["benchmarks"]}.values():
            module, test = each["fullname"].partition("[")[0].split("::")
            cases = self._cases["test_host" if module.endswith("test_host.py") else test]
            case = cases.setdefault(each["group"], Case(each["group"]))
            case.runs[each["extra_info"]["contender"]] = each["extra_info"] | {"seconds": each["stats"]["median"]}

    def __getitem__(self, test):
        """The cases of that test function, in the order that they ran."""
        return list(self._cases[test].values())
