"""`flownb serve`: a module's flows over HTTP."""

from __future__ import annotations

import argparse
import os
import socket
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from flownb.cli.module import load_flows
from flownb.cli.status import COMPLETE
from flownb.core.errors import UsageError
from flownb.core.system.extras import require


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "serve",
        help="serve a module's flows over HTTP",
        description="Serve a module's flows: POST /ai/chat takes a turn, and POST /flows/NAME/run runs a flow.",
        epilog="If FLOWNB_TOKEN is set, requests must bear it. Any host but loopback needs it.",
        allow_abbrev=False,
    )
    parser.add_argument("module", metavar="MODULE.py", type=Path, help="a module with flows, such as an export")
    parser.add_argument("--store", help="an SQLite file or a mongodb:// URL (default: .flownb/sessions.db)")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any free one (default: %(default)s)")
    parser.add_argument("--provider", metavar="SPEC", help="none, tools:yaml or openai:MODEL, in place of the flows'")
    parser.add_argument("--recording", metavar="PATH", help="where calls are recorded and replayed (default: nowhere)")
    parser.add_argument("--runs", metavar="PATH", help="append a line of JSON for each run and turn (default: no log)")
    parser.set_defaults(perform=perform)


def perform(options: argparse.Namespace) -> int:
    require("`flownb serve`", "serve", "fastapi", "uvicorn")
    import uvicorn

    from flownb.chat.service import FlowService
    from flownb.run_log import RunLog, append
    from flownb.serving.app import create_app, is_loopback

    token = os.environ.get("FLOWNB_TOKEN", "").strip() or None
    if token is None and not is_loopback(options.host):
        raise UsageError(
            f"Other machines could reach the host {options.host!r}, so it needs a token. Set FLOWNB_TOKEN to a long "
            "random text, and send it as `Authorization: Bearer TOKEN`."
        )
    flows = load_flows(options.module)
    log = None if options.runs is None else RunLog(options.runs)
    if log is not None:
        try:
            append(log.path, b"")
        except OSError as error:
            raise UsageError(f"{log.path} cannot be written: {error.strerror}. Choose another --runs.") from None
    with _listen(options.host, options.port) as listener:
        service = FlowService(flows, options.store, options.provider, options.recording)
        service.check_folder()
        host = f"[{options.host}]" if ":" in options.host else options.host
        url = f"http://{host}:{listener.getsockname()[1]}"
        print(f"Serving {', '.join(flow.name for flow in flows)} at {url}", flush=True)
        print(f"Sessions are in {service.store.name}. The API is described at {url}/docs", flush=True)
        if log is not None:
            print(f"Runs are logged in {log.path}, with their inputs and results.", flush=True)
        # An interrupt is how a server is meant to end. The turns in progress have finished by then.
        with closing(service.store), suppress(KeyboardInterrupt):
            uvicorn.Server(uvicorn.Config(create_app(service, token, log), ws="none")).run([listener])
    return COMPLETE


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise UsageError(f"Cannot listen on {host}, port {port}: {error}. Choose another --port or --host.") from None
    # asyncio sets this only on sockets of its own making. Without it, each reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
