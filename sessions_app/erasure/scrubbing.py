"""Zeroing the unused middle of each page of a SQLite file that is in use. Run it with the file's path.

`secure_delete` zeroes a row where it is when it goes, but not the copies that SQLite left behind in moving
it from page to page. The only statement that clears those is `VACUUM`, which stops every writer for as long
as it takes to rewrite the database. Here the search stops nobody, and only bytes that belong to no row
change, so a crash at any moment does no harm. https://sqlite.org/fileformat2.html has the layouts.

It is a program of its own, because a process that closes the file loses every lock that it has on it.
"""

import os
import sqlite3
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# With more, the number that an overflow page starts with could be taken for the kind of a b-tree page.
MOST_PAGES = 2**25 - 1
PAGES_AT_ONCE = 1000
# Longer than a waiting writer sleeps between two tries, so that each gets its turn.
PAUSE_SECONDS = 0.11
SECONDS_FOR_READERS = 10

# The length of a b-tree page's header, by its first byte.
_HEADERS = {0x02: 12, 0x05: 12, 0x0A: 8, 0x0D: 8}
_LOG_HEADER, _FRAME_HEADER = 32, 24


def leftovers_in(page: bytes) -> range:
    """The bytes between a page's cell pointers and its cells, unless they are all zero."""
    if page and page[0] in _HEADERS:
        count, cells_at = struct.unpack_from(">HH", page, 3)
        start, end = _HEADERS[page[0]] + 2 * count, cells_at or 65536
        if start < end <= len(page) and page[start:end] != bytes(end - start):
            return range(start, end)
    return range(0)


class Scrubber:
    def __init__(self, file: Path) -> None:
        self._log, self._descriptor = Path(f"{file}-wal"), os.open(file, os.O_RDWR)
        self._writer, self._reader = (sqlite3.connect(file, timeout=30, isolation_level=None) for _ in "wr")
        [self._size] = self._writer.execute("PRAGMA page_size").fetchone()
        self._written: set[int] = set()

    def scrub(self) -> None:
        with self._alone():
            [count] = self._writer.execute("PRAGMA page_count").fetchone()
        # The first page holds only the schema.
        found = [number for number in range(2, count + 1) if leftovers_in(self._page(number))]
        for start in range(0, len(found), PAGES_AT_ONCE):
            time.sleep(PAUSE_SECONDS)
            with self._alone():
                # SQLite swaps pages, so leftovers may since have moved to any that was written.
                for number in sorted({*found[start : start + PAGES_AT_ONCE], *self._written} - {1}):
                    if gap := leftovers_in(self._page(number)):
                        os.pwrite(self._descriptor, bytes(len(gap)), (number - 1) * self._size + gap.start)
                self._written.clear()
        os.fsync(self._descriptor)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Hold off the writers, with all that they have committed in the main file."""
        give_up_at = time.monotonic() + SECONDS_FOR_READERS
        while True:
            self._writer.execute("BEGIN IMMEDIATE")
            self._written.update(self._pages_in_log())
            self._reader.rollback()
            if is_whole := self._checkpoint():
                yield
            # While this read is open, the log keeps every page that is written, for the next turn to find.
            self._reader.execute("BEGIN")
            self._reader.execute("SELECT count(*) FROM sqlite_master").fetchall()
            # Any commit makes the other connections drop their cached pages, which they would write back.
            [version] = self._writer.execute("PRAGMA user_version").fetchone()
            self._writer.execute(f"PRAGMA user_version = {version}")
            self._writer.commit()
            if is_whole:
                return
            if time.monotonic() > give_up_at:
                raise sqlite3.OperationalError("a reader, such as a backup, still needs the write-ahead log")
            time.sleep(PAUSE_SECONDS)

    def _checkpoint(self) -> bool:
        for _ in range(10):
            is_busy, frames, copied = self._reader.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
            if not is_busy and frames == copied:
                return True
            time.sleep(0.005)
        return False

    def _pages_in_log(self) -> Iterator[int]:
        with self._log.open("rb") as log:
            salts = log.read(_LOG_HEADER)[16:24]
            # Frames with other salts are from before the log was last begun again.
            while (frame := log.read(_FRAME_HEADER)) and frame[8:16] == salts:
                yield int.from_bytes(frame[:4])
                log.seek(self._size, os.SEEK_CUR)

    def _page(self, number: int) -> bytes:
        return os.pread(self._descriptor, self._size, (number - 1) * self._size)


if __name__ == "__main__":
    try:
        Scrubber(Path(sys.argv[1]).resolve()).scrub()
    except (OSError, sqlite3.Error) as error:
        sys.exit(str(error))
