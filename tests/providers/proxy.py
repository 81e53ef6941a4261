import asyncio
from contextlib import asynccontextmanager, suppress


@asynccontextmanager
async def tunnel(port):
    """A proxy that answers every CONNECT with a tunnel to one local port."""
    heads = []

    async def pipe(reader, writer):
        with suppress(OSError):
            while block := await reader.read(2**16):
                writer.write(block)
        writer.close()

    async def serve(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    async with asyncio.TaskGroup() as tasks:

        def accept(*ends):
            tasks.create_task(serve(*ends))

        async with await asyncio.start_server(accept, "127.0.0.1", 0) as proxy:
            yield proxy.sockets[0].getsockname()[1], heads
