"""The same client for asyncio. A call has a thread while it lasts, and to cancel it hangs up."""

import asyncio
import contextlib
import functools
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import Future
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from .client import Client
from .records import Chunk, Result
from .sandbox import Sandbox
from .session import Process, Session
from .transport import Errand, errand

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")
W = TypeVar("W")


async def in_thread(work: Callable[[], R], current: Errand | None = None) -> R:
    """Not asyncio.to_thread(), whose few threads would make calls wait for one another."""
    current = current or Errand()
    outcome: Future[R] = Future()

    def run() -> None:
        errand.set(current)
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        return await asyncio.wrap_future(outcome)
    except asyncio.CancelledError:
        current.cancel()
        raise


async def each_in_thread(items: Iterator[R], current: Errand) -> AsyncIterator[R]:
    while (item := await in_thread(lambda: next(items, None), current)) is not None:
        yield item


class Wrapper(Generic[T]):
    def __init__(self, blocking: T, current: Errand | None = None) -> None:
        self.blocking = blocking
        self._errand = current or Errand()


Method = Callable[Concatenate[Wrapper[T], P], Coroutine[Any, Any, R]]


def wrapping(
    method: Callable[Concatenate[T, P], R], wrap: Callable[[R, Errand], W]
) -> Method[T, P, W]:
    @functools.wraps(method)
    async def call(self: Wrapper[T], /, *arguments: P.args, **options: P.kwargs) -> W:
        current = Errand()
        return wrap(
            await in_thread(lambda: method(self.blocking, *arguments, **options), current), current
        )

    return call


def threaded(method: Callable[Concatenate[T, P], R]) -> Method[T, P, R]:
    return wrapping(method, lambda result, _: result)


def streaming(
    method: Callable[Concatenate[T, P], Iterator[R]],
) -> Callable[Concatenate[Wrapper[T], P], AsyncIterator[R]]:
    @functools.wraps(method)
    async def call(
        self: Wrapper[T], /, *arguments: P.args, **options: P.kwargs
    ) -> AsyncIterator[R]:
        current = Errand()
        try:
            async for item in each_in_thread(method(self.blocking, *arguments, **options), current):
                yield item
        finally:
            current.cancel()

    return call


class AsyncSession(Wrapper[Session]):
    send = threaded(Session.send)
    kill = threaded(Session.kill)


class AsyncProcess(Wrapper[Process]):
    @property
    def pid(self) -> int:
        return self.blocking.pid

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> AsyncIterator[Chunk]:
        return each_in_thread(iter(self.blocking), self._errand)

    async def wait(self) -> Result:
        return await in_thread(self.blocking.wait, self._errand)

    async def close(self) -> None:
        self._errand.cancel()
        with contextlib.suppress(OSError):
            await in_thread(self.blocking.close)

    send = threaded(Process.send)
    resize = threaded(Process.resize)
    kill = threaded(Process.kill)


class AsyncSandbox(Wrapper[Sandbox]):
    """A function that is passed as `on_output` is called on another thread."""

    @property
    def id(self) -> str:
        return self.blocking.id

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.destroy()

    async def fork(self, *, ttl: float | None = None) -> "AsyncSandbox":
        return (await self.fork_many(1, ttl=ttl))[0]

    async def fork_many(self, count: int, *, ttl: float | None = None) -> list["AsyncSandbox"]:
        children = await in_thread(lambda: self.blocking.fork_many(count, ttl=ttl))
        return [AsyncSandbox(child) for child in children]

    def session(self, name: str) -> AsyncSession:
        return AsyncSession(self.blocking.session(name))

    stream = streaming(Sandbox.stream)
    spawn = wrapping(Sandbox.spawn, AsyncProcess)
    process = wrapping(Sandbox.process, AsyncProcess)
    start_session = wrapping(Sandbox.start_session, AsyncSession)
    info = threaded(Sandbox.info)
    run = threaded(Sandbox.run)
    run_python = threaded(Sandbox.run_python)
    interrupt = threaded(Sandbox.interrupt)
    processes = threaded(Sandbox.processes)
    read = threaded(Sandbox.read)
    download = threaded(Sandbox.download)
    write = threaded(Sandbox.write)
    stat = threaded(Sandbox.stat)
    list_files = threaded(Sandbox.list_files)
    move = threaded(Sandbox.move)
    remove = threaded(Sandbox.remove)
    upload_tree = threaded(Sandbox.upload_tree)
    download_tree = threaded(Sandbox.download_tree)
    set_network = threaded(Sandbox.set_network)
    snapshot = threaded(Sandbox.snapshot)
    preview = threaded(Sandbox.preview)
    renew = threaded(Sandbox.renew)
    hibernate = threaded(Sandbox.hibernate)
    pause = threaded(Sandbox.pause)
    wake = threaded(Sandbox.wake)
    destroy = threaded(Sandbox.destroy)


class AsyncClient(Wrapper[Client]):
    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        timeout: float | None = None,
        retry_for: float = 30,
    ) -> None:
        super().__init__(Client(url, token, timeout=timeout, retry_for=retry_for))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def sandbox(self, id: str) -> AsyncSandbox:
        return AsyncSandbox(self.blocking.sandbox(id))

    create = wrapping(Client.create, AsyncSandbox)
    close = threaded(Client.close)
    sandboxes = threaded(Client.sandboxes)
    create_template = threaded(Client.create_template)
    template = threaded(Client.template)
    templates = threaded(Client.templates)
    set_pool = threaded(Client.set_pool)
    delete_template = threaded(Client.delete_template)
