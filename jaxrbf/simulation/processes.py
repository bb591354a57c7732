"""Joining the processes of one run, and keeping them in step."""

import os
import re
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxrbf.runtime.batching import from_first_process, same_in_all_processes

_MESSAGE_BYTES = 1024
_GRACE_SECONDS = 10  # in which processes that fail together can all say why


def join_processes(
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
    *,
    timeout: int = 60,
    **options: Any,
) -> None:
    """Make this process one of several that share every `simulate` and `cross_validate`.

    Call it before any other JAX work. `coordinator` is the "host:port" of process 0, which listens on
    that address only. With no arguments, all three come from the launcher (Slurm, Open MPI, Kubernetes).
    The run ends when a process is silent for `timeout` seconds, or ends with an uncaught exception.
    `options` go to `jax.distributed.initialize`.
    """
    given = [value is not None for value in (coordinator, processes, process_id)]
    if any(given) and not all(given):
        raise ValueError("Give coordinator, processes and process_id together, or none under a launcher.")
    if coordinator is not None:
        host, _, port = str(coordinator).rpartition(":")
        if not host or not port.isdecimal() or not 0 < int(port) < 2**16:
            raise ValueError(
                f"coordinator must be a host and port like '127.0.0.1:7311', not {coordinator!r}."
            )
        options = {
            "coordinator_bind_address": coordinator,
            "cluster_detection_method": "deactivate",
        } | options
    # This service swallows SIGTERM for programs that poll it. A study can simply stop, and resume later.
    jax.config.update("jax_enable_preemption_service", False)
    options.setdefault("heartbeat_timeout_seconds", timeout)
    jax.distributed.initialize(coordinator, processes, process_id, **options)
    _leave_on_error()
    _stay_on_loopback(coordinator)
    # The first collective of each kind opens the connections, and waits only 30 seconds for a late process.
    # Now is the one moment at which all are known to be in step.
    same_in_all_processes(b"")
    _announce("")


def _stay_on_loopback(coordinator: str | None) -> None:
    """Keep a run on loopback off the network.

    The collectives of CPUs listen on the address of the host's name, and JAX has no setting for that.
    """
    host = (coordinator or "").rpartition(":")[0].strip("[]")
    bindings: Any = sys.modules.get("jaxlib._jax")
    make = getattr(bindings, "make_gloo_tcp_collectives", None)
    if make is None or not re.fullmatch(r"localhost|::1|127(\.\d+){3}", host):
        return
    bindings.make_gloo_tcp_collectives = partial(make, hostname=host)
    try:
        jax.devices()
    finally:
        bindings.make_gloo_tcp_collectives = make


def _leave_on_error() -> None:
    """At exit JAX waits five minutes for the other processes, which are themselves waiting for this one."""
    report = sys.excepthook

    def hook(*error: Any) -> None:
        report(*error)
        if not hasattr(sys, "ps1"):  # at a prompt, an exception does not end the process
            sys.stdout.flush()
            timer = threading.Timer(_GRACE_SECONDS, os._exit, [1])
            timer.daemon = True
            timer.start()

    sys.excepthook = hook


def in_first_process(action: Callable[[], None]) -> None:
    """Run `action` in process 0. If it raises then so do the others, which would otherwise wait for it."""
    if jax.process_index() > 0:
        if message := _announce(""):
            raise RuntimeError(f"Process 0 stopped: {message}")
        return
    try:
        action()
    except Exception as error:
        _announce(f"{type(error).__name__}: {error}")
        raise
    _announce("")


def _announce(message: str) -> str:
    padded = np.frombuffer(message.encode(errors="replace")[:_MESSAGE_BYTES].ljust(_MESSAGE_BYTES), np.uint8)
    return from_first_process(padded).tobytes().decode(errors="replace").strip()
