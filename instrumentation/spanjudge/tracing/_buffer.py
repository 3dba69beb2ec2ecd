"""One backend's waiting spans, and the thread that keeps offering them until it takes them."""

import random
import threading
import time
from collections import deque
from dataclasses import dataclass, replace

from opentelemetry import context

from spanjudge.tracing._backends import Backend
from spanjudge.tracing._encoding import halves
from spanjudge.tracing._http import Client, Reply
from spanjudge.tracing._log import logger, warn

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 3.0
_PAUSE_IN_A_FLUSH = 0.25
# Enough that a backend which fails half of its requests at random loses next to nothing.
_STRIKES = 16
# A smaller body fits the socket's buffer, so its size is not why a connection was cut.
_SMALL_BYTES = 2**16
# The app's own random sequence must not depend on our retries.
_jitter = random.SystemRandom()


@dataclass(frozen=True, slots=True)
class ExportStats:
    """What became of this process's spans at one backend."""

    backend: str
    sent: int
    waiting: int
    waiting_bytes: int
    dropped: int
    problem: str | None
    """Why the last attempt failed, until one succeeds."""


@dataclass(frozen=True, slots=True)
class _Batch:
    body: bytes
    spans: int
    serial: int
    suspect: bool = False
    """A part of a batch that failed is not merged again, so that the culprit is found."""
    strikes: int = 0
    sent_before: int = 0


class Buffer:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._client = Client(backend)
        self._closed = False
        self.reset()

    def reset(self) -> None:
        """Start empty. After a fork, what was waiting is the parent's to send."""
        self._changed = threading.Condition()
        self._queue: deque[_Batch] = deque()
        self._in_flight: _Batch | None = None
        self._thread: threading.Thread | None = None
        self._serial = self._bytes = self._waiting = self._sent = 0
        self._dropped = self._dropped_at_last_flush = self._flushes = 0
        self._problem: str | None = None
        self._pause = self._failed_at = self._retry_after = 0.0

    def add(self, body: bytes, spans: int) -> None:
        if len(body) > self.backend.request_bytes and spans > 1:
            for half in halves(body):
                self.add(*half)
            return
        with self._changed:
            if len(body) > self.backend.buffer_bytes:
                self.count_dropped(spans, "larger than the whole buffer")
                return
            self._serial += 1
            self._queue.append(_Batch(body, spans, self._serial))
            self._bytes += len(body)
            self._waiting += spans
            while self._bytes > self.backend.buffer_bytes and self._queue:
                self._drop(self._queue.popleft(), "its buffer is full")
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="spanjudge", daemon=True)
                self._thread.start()
            self._changed.notify_all()

    def count_dropped(self, spans: int, why: str) -> None:
        with self._changed:
            self._dropped += spans
            warn(f"dropped spans for {self.backend.name}", f"{why} ({self._dropped} so far)")

    def flush(self, deadline: float) -> bool:
        """Wait for what is here now, not for what a busy app adds meanwhile."""
        with self._changed:
            last = self._serial

            def settled() -> bool:
                sending = self._in_flight and self._in_flight.serial <= last
                return not sending and all(batch.serial > last for batch in self._queue)

            self._flushes += 1
            self._changed.notify_all()
            try:
                done = self._changed.wait_for(settled, deadline - time.monotonic())
            finally:
                self._flushes -= 1
            whole = self._dropped == self._dropped_at_last_flush
            self._dropped_at_last_flush = self._dropped
            return done and whole

    def close(self) -> None:
        """Send what waits if the backend takes it, but stop retrying."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def stats(self) -> ExportStats:
        with self._changed:
            counts = self._sent, self._waiting, self._bytes, self._dropped
            return ExportStats(self.backend.name, *counts, self._problem)

    def _run(self) -> None:
        # An HTTP instrumentor would otherwise trace our own requests.
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        while batch := self._take():
            reply = self._client.send(batch.body)
            with self._changed:
                self._in_flight = None
                self._settle(batch, reply)
                self._changed.notify_all()

    def _take(self) -> _Batch | None:
        with self._changed:
            while True:
                if self._closed and (self._problem or not self._queue):
                    while self._queue:
                        self._drop(self._queue.popleft(), "it was unreachable to the end")
                    self._thread = None
                    return None
                pause = min(self._pause, _PAUSE_IN_A_FLUSH) if self._flushes else self._pause
                wait = self._failed_at + max(pause, self._retry_after) - time.monotonic()
                if self._queue and wait <= 0:
                    self._in_flight = self._merge()
                    return self._in_flight
                self._changed.wait(wait if self._queue else None)

    def _merge(self) -> _Batch:
        first = self._queue.popleft()
        bodies, spans = [first.body], first.spans
        room = 0 if first.suspect else self.backend.request_bytes - len(first.body)
        while self._queue and not self._queue[0].suspect and len(self._queue[0].body) <= room:
            batch = self._queue.popleft()
            bodies.append(batch.body)
            spans += batch.spans
            room -= len(batch.body)
        # Protobuf messages, joined, are one message with all their repeated fields.
        return replace(first, body=b"".join(bodies), spans=spans)

    def _settle(self, batch: _Batch, reply: Reply) -> None:
        if reply.verdict == "accepted":
            self._accept(batch, min(reply.rejected_spans, batch.spans))
        elif reply.verdict == "refused":
            if batch.spans > 1:
                self._queue.extendleft(reversed(self._split(batch)))
            else:
                self._drop(batch, f"it refused a span with {reply.cause}")
        else:
            self._back_off(reply)
            if reply.verdict == "crashed" or (
                reply.verdict == "cut" and len(batch.body) > _SMALL_BYTES
            ):
                self._set_aside(batch, reply.cause)
            else:
                self._queue.appendleft(batch)

    def _accept(self, batch: _Batch, rejected: int) -> None:
        self._release(batch)
        self._sent += batch.spans - rejected
        if rejected > 0:
            self.count_dropped(rejected, "it rejected a part of a batch")
        if self._problem:
            logger.info("spanjudge: %s takes spans again", self.backend.name)
        self._problem, self._pause, self._retry_after = None, 0.0, 0.0

    def _back_off(self, reply: Reply) -> None:
        self._problem, self._retry_after = reply.cause, reply.retry_after
        self._failed_at = time.monotonic()
        longer = min(max(2 * self._pause, _FIRST_PAUSE), _LONGEST_PAUSE)
        self._pause = longer * _jitter.uniform(0.8, 1.0)
        warn(f"cannot send to {self.backend.name}, keeping its spans and retrying", reply.cause)

    def _set_aside(self, batch: _Batch, cause: str) -> None:
        """Let others pass. A span is to blame only if it keeps failing while they get through."""
        strikes = batch.strikes + (self._sent > batch.sent_before)
        if batch.spans > 1:
            self._queue.extend(self._split(batch))
        elif strikes > _STRIKES:
            self._drop(batch, f"one span keeps failing with {cause}")
        else:
            self._queue.append(
                replace(batch, suspect=True, strikes=strikes, sent_before=self._sent)
            )

    def _split(self, batch: _Batch) -> list[_Batch]:
        parts = [_Batch(*half, batch.serial, suspect=True) for half in halves(batch.body)]
        self._bytes += sum(len(part.body) for part in parts) - len(batch.body)
        return parts

    def _release(self, batch: _Batch) -> None:
        self._bytes -= len(batch.body)
        self._waiting -= batch.spans

    def _drop(self, batch: _Batch, why: str) -> None:
        self._release(batch)
        self.count_dropped(batch.spans, why)
