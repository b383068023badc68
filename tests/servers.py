"""A stand-in for an OpenAI-compatible server. Run as a script, this file is a real MCP server."""

import json
import os
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def call(name, arguments):
    return {
        "content": None,
        "tool_calls": [{"id": "x1", "type": "function", "function": {"name": name, "arguments": arguments}}],
    }


@contextmanager
def chat_server(respond):
    """`respond` turns a request's body into a message, its text, or an HTTP status. Yields the URL and the requests."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send(200, {"data": [{"id": "only-model"}]})

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append({**body, "key": self.headers["Authorization"]})
            reply = respond(body)
            if isinstance(reply, int):
                return self.send(reply, {"error": {"message": f"no good: {self.headers['Authorization']}"}})
            message = {"role": "assistant", **({"content": reply} if isinstance(reply, str) else reply)}
            self.send(200, {"choices": [{"message": message}], "usage": {"total_tokens": 30, "completion_tokens": 4}})

        def send(self, status, body):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After-Ms", "1")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1", requests
        server.shutdown()


if __name__ == "__main__":
    from typing import Literal

    import anyio
    from mcp.server import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError

    mcp = MCPServer("paints", log_level="CRITICAL")

    @mcp.tool()
    def paint(code: Literal["left", "right"]) -> str:
        """The paint of a side."""
        return {"left": "red", "right": "blue"}[code]

    @mcp.tool()
    async def misbehave(how: Literal["refuse", "hang", "die"]) -> str:
        if how == "refuse":
            raise ToolError("not today")
        await anyio.sleep(600) if how == "hang" else os._exit(1)

    mcp.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else mcp.run()
