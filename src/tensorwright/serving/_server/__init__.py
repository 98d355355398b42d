"""Listening: the HTTP and gRPC transports, a worker's life, and the supervisor of several."""

from tensorwright.serving._logs import log, start_logging
from tensorwright.serving._options import Options
from tensorwright.serving._server.ports import Ports
from tensorwright.serving._server.supervisor import supervise
from tensorwright.serving._server.worker import Worker


def run(source: object, options: Options) -> None:
    """Serve in this process, or in several, until told to stop."""
    start_logging()
    with Ports(options) as ports:
        if options.workers > 1:
            supervise(source, options, ports)
        else:
            Worker(source, options, ports).run(ports.announce)
    log("stopped")
