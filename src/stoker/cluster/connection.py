"""Joins a Ray cluster, and tells within seconds when that cannot be done."""

import contextlib
import logging
import random
import re
import signal
import socket
import threading
from typing import Any

from stoker.core.errors import ConfigError, StokerError, printable
from stoker.core.extras import optional

_PATIENCE = 3.0  # seconds
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0"

_joining = threading.Lock()


def checked_address(address: Any) -> str:
    if not isinstance(address, str) or not (address == "auto" or _host_and_port(address)):
        raise ConfigError(
            printable(
                f'cluster must be "auto", or the HOST:PORT that `ray start --head` printed, not {address!r:.200}. '
                "A ray:// address will not do, since all pixels would pass through one proxy."
            )
        )
    return address


def connect(address: str) -> Any:
    """Returns Ray. A process has one connection, which all its loaders and the user's own code share."""
    ray = optional("ray", "cluster", "A cluster")
    with _joining:
        if not ray.is_initialized():
            _join(ray, address)
        elif address != "auto" and not _is_same(address, head := head_of(ray)):
            raise ConfigError(printable(f"This process has joined the cluster at {head}, so it cannot use {address}."))
    return ray


def head_of(ray: Any) -> str:
    return str(ray.get_runtime_context().gcs_address)


def why_unreachable(address: str) -> str | None:
    """Ray itself would try for minutes, and then end the process."""
    place = _host_and_port(address)
    assert place is not None
    try:
        with socket.create_connection(place, _PATIENCE) as line:
            line.sendall(_HTTP2_GREETING)
            answer = b""
            with contextlib.suppress(ConnectionError):  # a head with TLS hangs up on us
                answer = line.recv(9)
    except (OSError, UnicodeError) as error:
        return str(getattr(error, "strerror", None) or error)
    return None if answer[3:4] in (b"", b"\x04") or answer[0] == 0x15 else "what answers there is no head of Ray's"


def _join(ray: Any, address: str) -> None:
    head = address
    with contextlib.suppress(Exception):  # if Ray knows of no cluster, joining will say so
        head = ray._private.services.canonicalize_bootstrap_address(address) if address == "auto" else address
    if _host_and_port(head) and (why := why_unreachable(head)):
        raise StokerError(printable(f"The cluster at {head} cannot be reached: {why}."))
    # Ray draws from the global generator and takes SIGTERM, and both are the training run's.
    draws, on_sigterm = random.getstate(), signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.ERROR)
    except Exception as error:
        hint = " This machine must be one of its nodes: ray start --address HOST:PORT --num-cpus 0"
        hint *= "token" not in str(error).lower()
        raise StokerError(printable(f"The cluster at {address} cannot be joined: {error}{hint}")) from error
    finally:
        random.setstate(draws)
        if on_sigterm is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)


def _host_and_port(address: str) -> tuple[str, int] | None:
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):([0-9]{1,5})", address)
    return (match[1] or match[2], int(match[3])) if match and 0 < int(match[3]) < 65536 else None


def _is_same(address: str, head: str) -> bool:
    """A host has many names, so only a port that differs, or a head that is not there, shows another cluster."""
    ours, theirs = _host_and_port(address), _host_and_port(head)
    return address == head or bool(ours and theirs and ours[1] == theirs[1] and not why_unreachable(address))
