"""Runs the command line in forked processes, which spares each the import of the heavy libraries.

It reads a request from each line of standard input, and answers with the exit status. Neither
clintopics nor Prefect is imported here, because both read the environment as they are imported.
"""

import gc
import json
import os
import runpy
import sys
from importlib import import_module

LIBRARIES = (
    "mlflow.pyfunc",
    "mlflow.store.model_registry.sqlalchemy_store",
    "mlflow.store.tracking.sqlalchemy_store",
    "numba",
    "scipy.optimize",
    "scipy.stats",
    "scispacy.abbreviation",
    "sklearn.manifold",
    "spacy.lang.en",
    "torch._dynamo",
)


def become_the_command(request):
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    for descriptor, name in enumerate(request["streams"]):
        os.dup2(os.open(name, os.O_RDWR), descriptor)
    sys.argv = ["clintopics", *request["arguments"]]
    runpy.run_module("clintopics", run_name="__main__")
    sys.exit()


if __name__ == "__main__":
    for library in LIBRARIES:
        import_module(library)
    gc.freeze()  # or each child would copy all pages as it collects
    for line in sys.stdin:
        child = os.fork()
        if not child:
            become_the_command(json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
