"""Keeps requests to this machine's own servers away from a proxy."""

import os
import urllib.request

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def loopback_variables() -> dict[str, str]:
    """Returns NO_PROXY with the loopback addresses added, or nothing if no proxy is set.

    Prefect, MLflow and Apprise all send even such requests to HTTP_PROXY unless it names them.
    """
    proxies = urllib.request.getproxies_environment()
    exempt = proxies.pop("no", "")
    if not proxies or exempt == "*":
        return {}
    hosts = ",".join(dict.fromkeys(filter(None, [*exempt.split(","), *_LOOPBACK])))
    return {"NO_PROXY": hosts, "no_proxy": hosts}


def bypass_for_loopback() -> None:
    """Sets those variables for this process and its children."""
    os.environ.update(loopback_variables())
