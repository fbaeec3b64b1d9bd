"""Run a graph of shards' tasks on a `distributed` client, or on one of Dask's local schedulers."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from gramian.errors import GramianError, warn
from gramian.execution.task_graph import fused
from gramian.io.foreign import from_extra, is_a
from gramian.io.shards import Graph, Shard

if TYPE_CHECKING:
    from distributed import Client

Leaves = Mapping[Any, Shard]
_connections: dict[str, Client] = {}
_checked: WeakKeyDictionary[Client, set[str]] = WeakKeyDictionary()


def client_of(given: object) -> Client | None:
    """The client that `client=` stands for. Without one, Dask's current client, if there is one."""
    if given is None:
        client = getattr(from_extra("dask.base", "dask").get_scheduler(), "__self__", None)
        return client if is_a(client, "distributed", "Client") else None
    distributed = from_extra("distributed", "dask")
    if isinstance(given, str) and given:
        if given not in _connections or _connections[given].status != "running":
            try:
                _connections[given] = distributed.Client(given, set_as_default=False)
            except (OSError, ValueError, RuntimeError) as error:
                raise GramianError(f"Cannot reach a Dask scheduler at {given}: {error}") from None
        return _connections[given]
    if not isinstance(given, distributed.Client) or given.asynchronous:
        raise GramianError(
            f"client must be a blocking Dask Client or a scheduler's address, not {given!r}."
        )
    if given.status != "running":
        raise GramianError(f"The Dask client is {given.status}.")
    return given


def _check_workers(client: Client) -> None:
    """A worker that cannot unpickle a task shuts down, and the pass would wait for ever."""

    def version() -> object:  # local, so that it is pickled whole
        try:
            return __import__("gramian").__version__
        except ImportError:
            return "none"

    workers, own = set(client.nthreads()), version()
    if not workers:
        warn(f"The Dask scheduler at {client.scheduler.address} has no workers. Waiting for one.")
    if new := list(workers - _checked.setdefault(client, set())):
        for worker, found in client.run(version, workers=new, on_error="ignore").items():
            if found != own:
                raise GramianError(
                    f"The Dask worker at {worker} needs Gramian {own}, but has {found}. Install "
                    "the same version on every worker."
                )
            _checked[client].add(worker)


def _failure(shard: Shard, error: BaseException) -> BaseException:
    if isinstance(error, GramianError):
        return error
    failure = GramianError(f"Dask could not compute {shard.name}: {type(error).__name__}: {error}")
    failure.__cause__ = error
    return failure


def on_cluster(
    client: Client, graph: Graph, root: Any, leaves: Leaves, done: Callable[[Shard], None]
) -> Any:
    """Each leaf is watched, so that a failure can be named, and let go as soon as it is done."""
    distributed = from_extra("distributed", "dask")
    _check_workers(client)
    # Dask would hash every task of a plain dict, and any data in it, before starting one.
    layers = from_extra("dask.highlevelgraph", "dask").HighLevelGraph
    total, *futures = client.get(
        layers.from_collections(root[0], graph), [root, *leaves], sync=False
    )
    try:
        for future in distributed.as_completed(futures, loop=client.loop):
            if future.status == "error":
                raise _failure(leaves[future.key], future.exception())
            if future.cancelled():
                break
            done(leaves[future.key])
            future.release()
        return total.result()
    except distributed.KilledWorker as error:
        raise GramianError(f"Dask gave up after several workers died: {error}") from None
    except CancelledError:
        raise GramianError("Dask cancelled the pass: its scheduler stopped or restarted.") from None
    finally:
        for future in (total, *futures):
            future.release()


def locally(
    threads: int, graph: Graph, root: Any, leaves: Leaves, done: Callable[[Shard], None]
) -> Any:
    dask, waiting = from_extra("dask", "dask"), dict(leaves)
    get = dask.base.get_scheduler() or from_extra("dask.threaded", "dask").get

    def finished(key: Hashable, *_: object) -> None:
        with suppress(KeyError):
            done(waiting.pop(key))

    try:
        return get(graph, root, num_workers=threads, callbacks=[(None, None, None, finished, None)])
    except GramianError:
        raise
    except Exception:
        # These schedulers do not say which task failed.
        for key, shard in waiting.items():
            try:
                get(fused(graph, [key]), key, num_workers=threads)
            except Exception as error:
                raise _failure(shard, error) from error
        raise
