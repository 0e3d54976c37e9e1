"""Holds a contestant in a process of its own, so that imports, threads and CPU time are its own."""

import multiprocessing
import os
import sqlite3
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from importlib import import_module

import psycopg

from tests.benchmarks.contestants import STEPS

AT_ONCE = 20

_held = {}


class Ring:
    def __init__(self, name, folder, url, model_url):
        self.name = name
        folder.mkdir(parents=True)
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.run(_enter, name.lower(), folder, url, model_url)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.run(_leave)
        self._process.shutdown()

    def run(self, job, *arguments):
        return self._process.submit(job, *arguments).result()


def _enter(module, folder, url, model_url):
    # No peer may report to its maker's service.
    for name in [
        name for name in os.environ if name.startswith(("LANGSMITH", "LANGCHAIN", "DBOS", "OPENAI"))
    ]:
        del os.environ[name]
    contestant = import_module(f"tests.benchmarks.contestants.{module}").Contestant(folder, url, model_url)
    _held.update(contestant=contestant, url=url, threads=ThreadPoolExecutor(AT_ONCE))


def _leave():
    getattr(_held["contestant"], "close", lambda: None)()


def steps(sessions, is_concurrent, job="session", *arguments):
    """Steps a second, and the milliseconds of this process's CPU that each took."""
    each = _held["threads"].map if is_concurrent else map
    began, cpu_began = time.perf_counter(), time.process_time()
    list(each(lambda _: getattr(_held["contestant"], job)(*arguments), range(sessions)))
    count = sessions * STEPS
    return count / (time.perf_counter() - began), 1000 * (time.process_time() - cpu_began) / count


def approvals(count):
    """Milliseconds for each, and those of CPU for a whole session with one approval."""
    cpu_began = time.process_time()
    times = [1000 * _held["contestant"].approval() for _ in range(count)]
    return times, 1000 * (time.process_time() - cpu_began) / count


def turns(count, model_config):
    """Milliseconds for each turn, their mean of CPU, and the bytes by which the database grew."""
    before, cpu_began = _stored_bytes(), time.process_time()
    seconds = _held["contestant"].turns(count, model_config)
    cpu = 1000 * (time.process_time() - cpu_began) / count
    return [1000 * each for each in seconds], cpu, _stored_bytes() - before


def _stored_bytes():
    if _held["url"]:
        with psycopg.connect(_held["url"]) as connection:
            return connection.execute("SELECT pg_database_size(current_database())").fetchone()[0]
    with closing(sqlite3.connect(_held["contestant"].database_file)) as connection:
        return connection.execute(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        ).fetchone()[0]
