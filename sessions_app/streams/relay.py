"""Notes between an installation's processes, over Redis. Any may be lost, so none may matter."""

import json
import logging
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from django.conf import settings

from events_app import keys
from events_app.common.doctor import Finding

if TYPE_CHECKING:
    from redis import Redis

logger = logging.getLogger(__name__)

MAX_WAITING = 10_000
RETRY_SECONDS = 1
TIMEOUT_SECONDS = 5

Handler = Callable[[Any], None]


def send(topic: str, note: Any) -> None:
    """Never waits. Without Redis it does nothing."""
    if relay := _current():
        relay.send(topic, note)


def receive(topic: str, handler: Handler) -> Callable[[], None]:
    """Call `handler` with other processes' notes, on another thread, until the result is called."""
    relay = _current()
    return relay.receive(topic, handler) if relay else lambda: None


def check_redis() -> Iterator[Finding]:
    if not settings.REDIS_URL:
        yield Finding("redis", True, "REDIS_URL is not set, so other processes' events are found by polling.")
        return
    from redis import RedisError

    try:
        with _connect(settings.REDIS_URL) as client:
            client.publish("correx:doctor", "")
    except (RedisError, ValueError) as error:
        yield Finding("redis", False, f"REDIS_URL cannot be used: {error}")
    else:
        yield Finding("redis", True, "It answers, and may be published to.")


class _Relay:
    def __init__(self, url: str, channel: str) -> None:
        self.url, self.channel, self.origin = url, channel, uuid4().hex
        self.handlers: dict[str, list[Handler]] = defaultdict(list)
        self.waiting: queue.Queue[tuple[str, Any]] = queue.Queue(MAX_WAITING)
        self.threads: dict[str, threading.Thread] = {}
        self.is_failing = False

    def send(self, topic: str, note: Any) -> None:
        self._keep_running(self._publish)
        with suppress(queue.Full):
            self.waiting.put_nowait((topic, note))

    def receive(self, topic: str, handler: Handler) -> Callable[[], None]:
        self.handlers[topic].append(handler)
        self._keep_running(self._subscribe)
        return lambda: self.handlers[topic].remove(handler)

    def _keep_running(self, job: Callable[["Redis"], None]) -> None:
        if job.__name__ not in self.threads:
            thread = threading.Thread(target=self._run, args=[job], name="correx-redis", daemon=True)
            if self.threads.setdefault(job.__name__, thread) is thread:
                thread.start()

    def _run(self, job: Callable[["Redis"], None]) -> None:
        while True:
            try:
                with _connect(self.url) as client:
                    job(client)
            except Exception as error:
                if not self.is_failing:
                    logger.warning("Redis cannot be used, so other processes are found by polling: %s", error)
                self.is_failing = True
                time.sleep(RETRY_SECONDS)

    def _publish(self, client: "Redis") -> None:
        while True:
            notes = [self.waiting.get()]
            notes += [self.waiting.get_nowait() for _ in range(self.waiting.qsize())]
            client.publish(self.channel, json.dumps([self.origin, notes]))
            self.is_failing = False

    def _subscribe(self, client: "Redis") -> None:
        with client.pubsub() as subscription:
            subscription.subscribe(self.channel)
            self.is_failing = False
            while True:
                message = subscription.get_message(ignore_subscribe_messages=True, timeout=TIMEOUT_SECONDS)
                if message:
                    self._hand_out(message["data"])

    def _hand_out(self, data: bytes) -> None:
        try:
            origin, notes = json.loads(data)
            for topic, note in notes if origin != self.origin else ():
                for handler in tuple(self.handlers.get(topic, ())):
                    handler(note)
        except Exception:
            logger.exception("A note from another process could not be handled")


def _connect(url: str) -> "Redis":
    from redis import Redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    return Redis.from_url(
        url,
        socket_timeout=TIMEOUT_SECONDS,
        socket_connect_timeout=TIMEOUT_SECONDS,
        health_check_interval=3 * TIMEOUT_SECONDS,
        # Once more, at once: a connection from before a restart of Redis is only found dead in use.
        retry=Retry(NoBackoff(), 1),
    )


def _current() -> _Relay | None:
    # Redis shares its channels between all its databases, and so between installations.
    return _relay_at(settings.REDIS_URL, f"correx:{keys.key_id()}") if settings.REDIS_URL else None


_relay_at = cache(_Relay)
