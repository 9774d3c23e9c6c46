"""A child process that runs one call at a time, so that a hang or a crash costs only that call."""

import multiprocessing
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from tempfile import TemporaryDirectory
from typing import Any, Self


class CallFailed(Exception):
    """The call raised, or its process died."""


def serve(connection: Connection, cache_dir: str) -> None:
    os.setsid()  # A group of its own, so that the compilers it starts end with it.
    os.dup2(2, 1)  # Standard output is for the tables.
    os.environ["PLAIT_CACHE_DIR"] = cache_dir
    with suppress(EOFError):
        while True:
            function, arguments = connection.recv()
            try:
                connection.send((function(*arguments), None))
            except Exception as error:
                connection.send((None, f"{type(error).__name__}: {error}"))


class Worker:
    """Starts its process, with an empty plait cache, on the first call and again after a timeout or a crash."""

    def __init__(self) -> None:
        self.process: multiprocessing.process.BaseProcess | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def call(self, function: Callable, *arguments: Any, time_limit: float | None = None) -> Any:
        """Returns `function(*arguments)`, or raises `CallFailed` or `TimeoutError`."""
        if self.process is None:
            self.start()
        try:
            self.connection.send((function, arguments))
            if not self.connection.poll(time_limit):
                self.stop()
                raise TimeoutError(f"over {time_limit:g} s")
            value, error = self.connection.recv()
        except (EOFError, ConnectionError):
            raise CallFailed(f"the process died with exit code {self.stop()}") from None
        if error:
            raise CallFailed(error)
        return value

    def start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.cache = TemporaryDirectory(prefix="plait-benchmark-")
        self.connection, far_end = context.Pipe()
        self.process = context.Process(target=serve, args=(far_end, self.cache.name))
        self.process.start()
        far_end.close()

    def stop(self) -> int | None:
        """Ends the process, if there is one, and returns its exit code."""
        process, self.process = self.process, None
        if process is None:
            return None
        with suppress(ProcessLookupError):  # It may not have made its group yet.
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join()
        self.connection.close()
        self.cache.cleanup()
        return process.exitcode
