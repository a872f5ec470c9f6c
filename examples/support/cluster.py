"""Connecting to a dask.distributed cluster."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from examples.support.files import UserError


@contextmanager
def connected(scheduler: str | None, workers: int | None) -> Iterator[int]:
    """Send dask's work to a scheduler, or to new local workers. Gives their number, or else 0."""
    if not (scheduler or workers):
        yield 0
        return
    from distributed import Client, LocalCluster

    with ExitStack() as stack:
        if workers:
            local = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # Else it wants port 8787.
                silence_logs=logging.ERROR,
            )
            scheduler = stack.enter_context(local).scheduler_address
        try:
            client = stack.enter_context(Client(scheduler))
        except (OSError, ValueError) as error:
            raise UserError(f"cannot reach a scheduler at {scheduler}: {error}") from None
        if not (count := len(client.nthreads())):
            raise UserError(f"the scheduler at {scheduler} has no workers: start one for each GPU.")
        yield count
