"""A loopback OpenAI-compatible server whose replies a test scripts.

with serve(lambda body: "Hello") as server:
    ...  # use server.url as a base_url, then look at server.requests
"""

import asyncio
import inspect
import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field

from aiohttp import web


@dataclass
class RawResponse:
    """A response sent as it is. A body that is not text is sent as JSON."""

    body: object = ""
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0.0
    drop: bool = False
    """Close the connection with no response."""
    drop_mid_body: bool = False
    """Close the connection after the headers and half of the body."""


@dataclass
class Server:
    url: str = ""
    requests: list = field(default_factory=list)
    """The bodies received, in order."""
    headers: list = field(default_factory=list)
    queries: list = field(default_factory=list)
    models: list | None = None
    """What it lists under `/models`, if it has a list."""
    in_flight: int = 0
    max_in_flight: int = 0


def make_completion(body, text, finish_reason="stop", message=None, **fields):
    """Return a well-formed response to `body`. `message` and `fields` add or replace keys."""
    prompt_tokens = sum(
        4 + len(turn["content"] or "") // 4 for turn in _iter_text_messages(body["messages"])
    )
    completion_tokens = len(text or "") // 4 + 1
    reply = {"role": "assistant", "content": text, **(message or {})}
    return {
        "id": "chatcmpl-0",
        "object": "chat.completion",
        "created": 0,
        "model": body["model"],
        "choices": [{"index": 0, "message": reply, "finish_reason": finish_reason}],
        "usage": {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
        },
        **fields,
    }


def make_tool_calls(body, *calls, text=None):
    """Return a response to `body` with `calls`, each a `(name, arguments)` pair, after `text`."""
    tool_calls = [
        {
            "id": f"call_{index}",
            "type": "function",
            "function": {
                "name": name,
                "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments),
            },
        }
        for index, (name, arguments) in enumerate(calls)
    ]
    return make_completion(body, text, "tool_calls", {"tool_calls": tool_calls})


def make_error(status, message, headers=None, **fields):
    """Return an error response in OpenAI's format."""
    return RawResponse({"error": {"message": message, **fields}}, status, headers or {})


@contextmanager
def serve(respond, port=0, ssl_context=None):
    """Serve in a background thread.

    `respond(body)` may be a coroutine function. It returns the reply's text, a whole response as a
    dict, or a `RawResponse`.
    """
    server = Server()

    async def handle_completion(request):
        body = await request.json()
        server.requests.append(body)
        server.headers.append(request.headers)
        server.queries.append(dict(request.query))
        server.in_flight += 1
        server.max_in_flight = max(server.max_in_flight, server.in_flight)
        try:
            result = respond(body)
            if inspect.isawaitable(result):
                result = await result
            if isinstance(result, str):
                result = make_completion(body, result)
            raw = result if isinstance(result, RawResponse) else RawResponse(result)
            await asyncio.sleep(raw.delay)
        finally:
            server.in_flight -= 1
        if raw.drop:
            request.transport.abort()
        text = raw.body if isinstance(raw.body, str) else json.dumps(raw.body)
        if raw.drop_mid_body:
            response = web.StreamResponse(headers={"Content-Length": str(len(text))})
            await response.prepare(request)
            await response.write(text[: len(text) // 2].encode())
            request.transport.close()
            return response
        return web.Response(
            text=text, status=raw.status, headers=raw.headers, content_type="application/json"
        )

    async def list_models(request):
        if server.models is None:
            raise web.HTTPNotFound
        return web.json_response({"data": [{"id": name} for name in server.models]})

    app = web.Application(client_max_size=2**26)
    app.router.add_post("/{prefix:.*}chat/completions", handle_completion)
    app.router.add_get("/{prefix:.*}models", list_models)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def run_in_loop(coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    try:
        run_in_loop(runner.setup())
        run_in_loop(
            web.TCPSite(runner, "127.0.0.1", port, backlog=1024, ssl_context=ssl_context).start()
        )
        server.url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
        yield server
    finally:
        run_in_loop(runner.cleanup())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def _iter_text_messages(messages):
    for turn in messages:
        content = turn["content"]
        yield {"content": content[0]["text"]} if isinstance(content, list) else turn
