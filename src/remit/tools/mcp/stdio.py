"""A server's process as a transport for the SDK.

The SDK's own takes four seconds to stop a stubborn server, leaves the children of one that exits
by itself, and buffers a line of any length.
"""

import asyncio
import json
import math
import os
import re
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, cast

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp import types
from mcp.shared.message import SessionMessage

from remit.sandboxes.process import orders, start_supervisor
from remit.tools.mcp.server import FAREWELL_SECONDS, MAX_MESSAGE_BYTES, Program

INHERITED = ("PATH", "HOME")
UNREADABLE = -31999
"""The code of the error that stands in for a reply that came, but cannot be read."""

_STDERR_BYTES = 16 * 1024
_EDGE = 200
_VERSION = rb'(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*)?'
_ID = rb'"id"\s*:\s*(\d{1,18})\s*'
_ID_FIRST = rb"\s*\{\s*" + _VERSION + _ID + rb",\s*" + _VERSION + rb'"(?:result|error)"'
_ID_LATER = rb"\s*\{\s*" + _VERSION + rb'"(?:result|error)"'
_ID_LAST = _ID + rb'(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}\s*$'


class Process(asyncio.SubprocessProtocol):
    """One life of a program. `on_end` is called when it and all its descendants have gone."""

    def __init__(self, program: Program, on_end: Callable[[], object]) -> None:
        self._program, self._on_end = program, on_end
        self._blocks: asyncio.Queue[bytes] = asyncio.Queue()
        self._exited, self._drained = asyncio.Event(), asyncio.Event()
        self._listening = True
        self._complaints = bytearray()
        self._ending = ""

    def explain(self) -> str:
        """Say how the process ended, if it has, and what it last printed."""
        text = self._program.secrets.scrub(self._complaints.decode(errors="replace")).strip()
        return " ".join(filter(None, [self._ending, text and f"It last printed: {text[-1000:]}"]))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._complain(data)
        elif self._listening:
            self._stdout.pause_reading()
            self._blocks.put_nowait(data)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        pipe = cast(asyncio.SubprocessTransport, transport).get_pipe_transport
        self._stdin = cast(asyncio.WriteTransport, pipe(0))
        self._stdout = cast(asyncio.ReadTransport, pipe(1))

    def process_exited(self) -> None:
        self._exited.set()
        self._on_end()

    def connection_lost(self, exc: Exception | None) -> None:
        self._drained.set()
        self._blocks.put_nowait(b"")

    def _complain(self, data: bytes) -> None:
        self._complaints += data
        del self._complaints[:-_STDERR_BYTES]

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        """Start the program, and yield its transport. Nothing of it outlives the block."""
        command, loop = self._program.command, asyncio.get_running_loop()
        inherited = {name: os.environ[name] for name in INHERITED if name in os.environ}
        spec = orders(command, {"LANG": "C.UTF-8", **inherited, **command.env}, math.inf)
        self._control, theirs = socket.socketpair()
        with self._control:
            self._control.setblocking(False)
            process = await start_supervisor(self, theirs)
            try:
                await loop.sock_sendall(self._control, spec)
                yield self._streams()
            finally:
                await self._stop()
                process.close()

    async def _stop(self) -> None:
        self._listening = False
        self._stdout.resume_reading()
        self._stdin.close()
        with anyio.move_on_after(FAREWELL_SECONDS):
            await self._exited.wait()
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)
        await self._exited.wait()
        # A program can hand its pipes to a process that is not its descendant.
        with anyio.move_on_after(FAREWELL_SECONDS):
            await self._drained.wait()

    def _read_report(self) -> None:
        with suppress(OSError, ValueError):
            report = json.loads(self._control.recv(65536))
            if "not_started" in report:
                place = self._program.command.cwd
                self._ending = f"{self._program} cannot start in {place}: {report['not_started']}."
            elif report.get("out_of_memory"):
                self._ending = "It ran out of memory."
            elif report.get("exit_code") is not None:
                self._ending = f"It exited with code {report['exit_code']}."

    @asynccontextmanager
    async def _streams(self) -> AsyncIterator[Any]:
        deliver, incoming = anyio.create_memory_object_stream[SessionMessage]()
        outgoing, collect = anyio.create_memory_object_stream[SessionMessage]()
        with deliver, incoming, outgoing, collect:
            async with anyio.create_task_group() as pumps:
                pumps.start_soon(self._read, deliver)
                pumps.start_soon(self._write, collect)
                yield incoming, outgoing
                pumps.cancel_scope.cancel()

    async def _write(self, collect: ObjectReceiveStream[SessionMessage]) -> None:
        async with collect:
            async for item in collect:
                if self._stdin.get_write_buffer_size() > 4 * MAX_MESSAGE_BYTES:
                    self._stdin.abort()  # It asks and asks, and reads no answer.
                if not self._stdin.is_closing():
                    text = item.message.model_dump_json(by_alias=True, exclude_unset=True)
                    self._stdin.write(f"{text}\n".encode())

    async def _read(self, deliver: ObjectSendStream[SessionMessage]) -> None:
        with suppress(anyio.BrokenResourceError):
            async with deliver:
                line, whole = bytearray(), True
                while block := await self._blocks.get():
                    for index, piece in enumerate(block.split(b"\n")):
                        if index:
                            if message := self._parse(line, whole):
                                await deliver.send(SessionMessage(message))
                            else:
                                await asyncio.sleep(0)
                            line, whole = bytearray(), True
                        line += piece
                        if len(line) > MAX_MESSAGE_BYTES:
                            del line[_EDGE:-_EDGE]
                            whole = False
                    self._stdout.resume_reading()
                self._read_report()

    def _parse(self, line: bytearray, whole: bool) -> types.JSONRPCMessage | None:
        """Return the line's message. Anything else, such as a banner, is kept with stderr."""
        if whole:
            with suppress(ValueError):
                text = line.decode("utf-8-sig", errors="replace")
                return types.jsonrpc_message_adapter.validate_json(text, by_name=False)
        head, tail = line[:_EDGE], line[-_EDGE:]
        found = (
            re.search(_ID_LAST, tail) if re.match(_ID_LATER, head) else re.match(_ID_FIRST, head)
        )
        if found:  # Its call would otherwise wait in vain.
            why = "is malformed" if whole else f"has more than {MAX_MESSAGE_BYTES} bytes"
            error = types.ErrorData(code=UNREADABLE, message=f"The server's reply {why}.")
            return types.JSONRPCError(jsonrpc="2.0", id=int(found[1]), error=error)
        if whole and line.strip():
            self._complain(bytes(line) + b"\n")
        return None
