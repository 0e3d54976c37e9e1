"""Lets plain threads use the channel layer. A layer may drop any message, so no event travels on it.

The layer is only ever called on the background loop: the in-memory one wakes no other loop.
"""

import asyncio
import json
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any
from uuid import uuid4

from channels import DEFAULT_CHANNEL_LAYER
from channels.layers import channel_layers
from django.conf import settings

from events_app import keys
from events_app.common.doctor import Finding
from sessions_app import background

logger = logging.getLogger(__name__)

THIS_PROCESS = uuid4().hex
MAX_WAITING = 10_000
REJOIN_SECONDS = 1
SETTLE_SECONDS = 0.5

Listener = Callable[[list[Any]], object]


class Topic:
    """One group of the layer. Notes that are sent while a message is on its way share the next one."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._listeners: list[Listener] = []
        self._receiving: list[Future[None]] = []
        self._waiting: list[Any] = []
        self._is_sending = self._is_failing = False
        # These count the notes that this process has sent, and those of them that have come back to it.
        self._sent = self._returned = 0
        self._changed = threading.Condition()

    def may_be_heard(self) -> bool:
        return bool(self._listeners or settings.REDIS_URL)

    def send(self, notes: Sequence[Any]) -> None:
        """Send JSON values to the listeners of every process, this one included. It never waits."""
        with self._changed:
            if notes and len(self._waiting) < MAX_WAITING:
                self._waiting += notes
                self._sent += len(notes)
                if not self._is_sending:
                    background.submit(self._send_waiting(self._group()))
                    self._is_sending = True

    def listen(self, listener: Listener) -> Callable[[], None]:
        """Call `listener` with each message's notes, on the background loop, until the result is called."""
        with self._changed:
            if not self._listeners:
                group, channel = self._group(), f"correx.{uuid4().hex}"
                # In this order, because channels-redis adds a channel to a group only once it is read.
                jobs = self._receive(channel), self._stay_in(group, channel)
                self._receiving, self._returned = [background.submit(job) for job in jobs], self._sent
            self._listeners.append(listener)

        def stop() -> None:
            with self._changed:
                self._listeners.remove(listener)
                while self._receiving and not self._listeners:
                    self._receiving.pop().cancel()

        return stop

    def settle(self) -> None:
        """Wait briefly until this process's listeners have what it has sent so far."""
        with self._changed:
            sent = self._sent
            if self._listeners and not self._is_failing:
                self._changed.wait_for(lambda: self._returned >= sent, SETTLE_SECONDS)
            self._returned = max(self._returned, sent)

    def _group(self) -> str:
        # Redis shares its channels between all its databases, and so between installations.
        return f"{self._name}.{keys.key_id()}" if settings.REDIS_URL else self._name

    async def _send_waiting(self, group: str) -> None:
        while True:
            with self._changed:
                notes, self._waiting, self._is_sending = self._waiting, [], bool(self._waiting)
                if not notes:
                    return
                message = {"type": self._name, "origin": THIS_PROCESS, "sent": self._sent}
            # As one string, since the in-memory layer would copy a list value by value.
            message["notes"] = json.dumps(notes)
            try:
                await _layer().group_send(group, message)
                self._is_failing = False
            except Exception as error:
                self._report(error)
                # This process's own listeners need not go without.
                self._hand_out(message)

    async def _stay_in(self, group: str, channel: str) -> None:
        """Join again and again, since Redis may be away and the in-memory layer lets members expire."""
        layer = _layer()
        try:
            while True:
                try:
                    await layer.group_add(group, channel)
                except Exception as error:
                    self._report(error)
                await asyncio.sleep(REJOIN_SECONDS)
        except asyncio.CancelledError:
            with suppress(Exception):
                await layer.group_discard(group, channel)
            raise

    async def _receive(self, channel: str) -> None:
        while True:
            try:
                self._hand_out(await _layer().receive(channel))
            except Exception as error:
                self._report(error)
                await asyncio.sleep(REJOIN_SECONDS)

    def _hand_out(self, message: dict[str, Any]) -> None:
        notes = json.loads(message["notes"])
        for listener in tuple(self._listeners):
            try:
                listener(notes)
            except Exception:
                logger.exception("A listener for %s failed", self._name)
        if message["origin"] == THIS_PROCESS:
            with self._changed:
                self._returned = max(self._returned, message["sent"])
                self._changed.notify_all()

    def _report(self, error: Exception) -> None:
        if not self._is_failing:
            logger.warning("Redis cannot be used, so %s stay within this process: %s", self._name, error)
        self._is_failing = True


def check_redis() -> Iterator[Finding]:
    if not settings.REDIS_URL:
        yield Finding("redis", True, "REDIS_URL is not set, so other processes' events are found by polling.")
        return
    from redis import Redis, RedisError

    try:
        with Redis.from_url(settings.REDIS_URL, socket_timeout=5, socket_connect_timeout=5) as client:
            client.publish("correx:doctor", "")
    except (RedisError, ValueError) as error:
        yield Finding("redis", False, f"REDIS_URL cannot be used: {error}")
    else:
        yield Finding("redis", True, "It answers, and may be published to.")


def _layer() -> Any:
    return channel_layers[DEFAULT_CHANNEL_LAYER]
