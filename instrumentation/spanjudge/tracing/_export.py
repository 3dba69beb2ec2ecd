"""The hand-over from the app's threads to the buffers: the app only appends to a queue."""

import multiprocessing.util
import threading
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from queue import SimpleQueue

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan

from spanjudge.tracing._backends import Backend
from spanjudge.tracing._buffer import Buffer
from spanjudge.tracing._encoding import encode
from spanjudge.tracing._log import failed, logger

_BATCHING_SECONDS = 0.1
_SPANS_PER_BATCH = 64
# Encoding never waits for a backend, so this fills only if the app leaves it no CPU.
_MOST_UNENCODED = 20_000

_Entry = tuple[ReadableSpan, Resource, Sequence[Buffer]]


class Exporter:
    def __init__(self) -> None:
        self.buffers: list[Buffer] = []
        self.exit_timeout = 0.0
        self.reset()

    def reset(self) -> None:
        """Forget threads, locks and spans, none of which are a forked child's own."""
        # Unlike Queue, this is safe when the garbage collector ends a span in the midst of a put.
        self._queue: SimpleQueue[_Entry | threading.Event] = SimpleQueue()
        # One item for each span that is queued or being encoded: a counter that needs no lock.
        self._unencoded: deque[None] = deque()
        self._hurry = threading.Event()
        self._started = threading.Lock()
        self._unfinished = False
        for buffer in self.buffers:
            buffer.reset()

    def send_to(self, backends: Sequence[Backend]) -> None:
        """Keep the buffers of the backends that stay, with whatever waits in them."""
        old = self.buffers
        self.buffers = [
            next((buffer for buffer in old if buffer.backend == backend), None) or Buffer(backend)
            for backend in backends
        ]
        for buffer in old:
            if buffer not in self.buffers:
                buffer.close()

    def submit(self, span: ReadableSpan, resource: Resource, buffers: Sequence[Buffer]) -> None:
        if len(self._unencoded) >= _MOST_UNENCODED:
            for buffer in buffers:
                buffer.count_dropped(1, "spans end faster than they can be encoded")
            return
        self._unencoded.append(None)
        self._queue.put((span, resource, buffers))
        self._unfinished = True
        # Started by the first span, so a server that forks after set-up has no thread to lose.
        if self._started.acquire(blocking=False):
            self._start()

    def flush(self, deadline: float) -> bool:
        if self._unencoded:
            encoded = threading.Event()
            self._queue.put(encoded)
            self._hurry.set()
            if not encoded.wait(deadline - time.monotonic()):
                return False
        delivered = [buffer.flush(deadline) for buffer in self.buffers]
        return all(delivered)

    def finish(self) -> None:
        """The flush at exit. Several hooks lead here, and only the first waits."""
        if not self._unfinished:
            return
        self._unfinished = False
        self.flush(time.monotonic() + self.exit_timeout)
        for stats in (buffer.stats() for buffer in self.buffers):
            if lost := stats.waiting + stats.dropped:
                cause = f": {stats.problem}" if stats.problem else ""
                logger.warning("spanjudge: %d spans did not reach %s%s", lost, stats.backend, cause)

    def _start(self) -> None:
        try:
            threading.Thread(target=self._run, name="spanjudge-encoder", daemon=True).start()
        except RuntimeError:
            self._started.release()
            raise
        # A multiprocessing child leaves through os._exit, which skips atexit.
        multiprocessing.util.Finalize(None, self.finish, exitpriority=0)

    def _run(self) -> None:
        while True:
            first = self._queue.get()
            if not isinstance(first, threading.Event) and self._queue.qsize() < _SPANS_PER_BATCH:
                self._hurry.wait(_BATCHING_SECONDS)
            self._hurry.clear()
            more = min(self._queue.qsize(), _SPANS_PER_BATCH - 1)
            self._hand_over([first, *(self._queue.get() for _ in range(more))])

    def _hand_over(self, items: Sequence[_Entry | threading.Event]) -> None:
        spans: dict[Buffer, list[tuple[ReadableSpan, Resource]]] = defaultdict(list)
        for item in items:
            if isinstance(item, tuple):
                for buffer in item[2]:
                    spans[buffer].append(item[:2])
        for buffer, batch in spans.items():
            _encode_into(buffer, batch)
        for item in items:
            if isinstance(item, threading.Event):
                item.set()
            else:
                self._unencoded.pop()


def _encode_into(buffer: Buffer, spans: Sequence[tuple[ReadableSpan, Resource]]) -> None:
    try:
        body = encode(spans, buffer.backend)
    except Exception:
        if len(spans) > 1:
            for span in spans:
                _encode_into(buffer, [span])
        else:
            failed("encoding a span")
            buffer.count_dropped(1, "a span could not be encoded")
        return
    try:
        buffer.add(body, len(spans))
    except Exception:
        failed("buffering spans")
