"""Runs a night in child processes that kill themselves: `SETTINGS_JSON PLACE...`.

A place is a function, as `module:name`, after whose first return the process dies by SIGKILL. The
place `none` lets it finish. After each, the current run's id and its readable tables are printed.
"""

import json
import os
import runpy
import signal
import sys
from importlib import import_module
from pathlib import Path

import clintopics

run_stages = runpy.run_path(Path(__file__).parents[1] / "conftest.py")["run_stages"]


def die_after(place):
    module, _, name = place.partition(":")
    *owners, name = name.split(".")
    owner = import_module(f"clintopics.{module}")
    owner = getattr(owner, owners[0]) if owners else owner
    function = getattr(owner, name)

    def fatal(*arguments, **options):
        function(*arguments, **options)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, name, fatal)


def in_child(work):
    if not (child := os.fork()):
        work()
        sys.stdout.flush()
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def main(settings, *places):
    settings = json.loads(settings)
    for module in (
        "models.metrnn.estimator",
        "tasks.phrases.extractor",
        "flows.pipeline",
        "results",
    ):
        import_module(f"clintopics.{module}")
    import_module("torch._dynamo")  # which an optimiser would import in every child

    def night(place):
        if place != "none":
            die_after(place)
        run_stages(Path(settings["workspace"]).parent, settings)

    def read():
        run = clintopics.load(settings["workspace"])
        print(run.run_id, sum(len(getattr(run, table).columns) > 0 for table in run.tables))

    for place in places:
        status = in_child(lambda place=place: night(place))
        assert status == (0 if place == "none" else -signal.SIGKILL), (place, status)
        assert in_child(read) == 0


if __name__ == "__main__":
    main(*sys.argv[1:])
