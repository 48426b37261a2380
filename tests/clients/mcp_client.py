"""The official MCP client drives vmfork-mcp, whose service has the template "base"."""

import asyncio
import os
import sys

from mcp import Client, StdioServerParameters


async def main():
    server = StdioServerParameters(command=sys.executable, args=sys.argv[1:], env=dict(os.environ))
    async with Client(server) as client:

        async def call(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            assert not result.is_error, result
            return result.structured_content.get("result", result.structured_content)

        box = await call("create_sandbox", template="base")
        await call("write_file", sandbox=box, path="note", text="before")
        await call("snapshot_sandbox", sandbox=box, name="point")
        (child,) = await call("fork_sandbox", sandbox=box)
        assert (await call("run_command", sandbox=child, command="rm note"))["exit_code"] == 0
        refusal = await client.call_tool("read_file", {"sandbox": child, "path": "note"})
        assert refusal.is_error and "No such file" in refusal.content[0].text
        child = await call("roll_back", sandbox=child, snapshot="point")
        assert await call("read_file", sandbox=child, path="note") == "before"
        for each in (box, child):
            await call("destroy_sandbox", sandbox=each)
        await call("delete_snapshot", name="point")
        assert await call("list_sandboxes") == []


asyncio.run(main())
