"""The one loop: several streams take batches from the feed, and the caller gets their scores."""

import contextlib
import dataclasses
import queue
import threading
import time
from collections.abc import Callable, Generator, Iterator

from tfpipe.data.feed import Batch
from tfpipe.store.scores import Scores


@dataclasses.dataclass
class Clock:
    """Counts from the first batch's arrival, so building the input graph is part of set-up."""

    started: float | None = None
    ended: float = 0.0
    images: int = 0
    digested: int = 0  # Images that were read for the cache, which shows life before any score.
    waited: float = 0.0  # Seconds that a stream had no batch, as a mean over the streams.

    @property
    def seconds(self) -> float:
        return self.ended - self.started if self.started else 0.0


def run_streams(
    batches: Iterator[Batch],
    score: Callable[[Iterator[Batch]], Iterator[Scores]],
    streams: int,
    clock: Clock,
    attend: Callable[[], None] = lambda: None,
) -> Generator[Scores]:
    """Close the generator to stop early. An error in a stream is raised here.

    `attend` is called on the caller's thread between results, and also while none comes.
    """
    feeding = threading.Lock()
    stopping = threading.Event()
    # Bounded, so that a slow disk holds the streams back and does not fill the memory.
    results: queue.Queue[Scores | BaseException | None] = queue.Queue(8 * streams)

    def shared_batches() -> Iterator[Batch]:
        while not stopping.is_set():
            asked = time.perf_counter()
            with feeding:
                batch = next(batches, None)
                now = time.perf_counter()
                clock.started = clock.started or now
                clock.waited += (now - max(asked, clock.started)) / streams
            if batch is None:
                return
            yield batch

    def stream() -> None:
        try:
            for scores in score(shared_batches()):
                results.put(scores)
                if stopping.is_set():
                    break
        except BaseException as error:
            results.put(error)
        finally:
            results.put(None)

    threads = [threading.Thread(target=stream, daemon=True) for _ in range(streams)]
    for thread in threads:
        thread.start()
    try:
        for _ in threads:
            while (result := _next(results, attend)) is not None:
                if isinstance(result, BaseException):
                    raise result
                yield result
        clock.ended = time.perf_counter()
    finally:
        stopping.set()
        _wind_down(threads, results)


def _next(results: queue.Queue, attend: Callable[[], None]) -> Scores | BaseException | None:
    while True:
        attend()
        with contextlib.suppress(queue.Empty):
            return results.get(timeout=0.25)


def _wind_down(threads: list[threading.Thread], results: queue.Queue) -> None:
    """Lets steps in flight end, but does not wait for a read that hangs."""
    deadline = time.monotonic() + 5
    for thread in threads:
        while thread.is_alive() and time.monotonic() < deadline:
            while not results.empty():
                results.get_nowait()
            thread.join(0.02)
