"""Send one request through the OpenAI SDK, with the SDK's own retries disabled."""

import asyncio
import json
import re
from contextlib import suppress
from typing import Any

import aiohttp
import httpx2
import openai
from openai._vendor.httpx_aiohttp import AiohttpTransport

from undertow.core.model_config import EndpointModel
from undertow.core.types import Reply, Request
from undertow.inference.openai import bodies, proxies, replies, retries
from undertow.inference.openai.failures import (
    EndpointError,
    RejectedError,
    TransientError,
    UnreachableError,
    get_field,
)
from undertow.inference.openai.keys import Credentials
from undertow.inference.openai.redaction import Redactor

CONNECT_TIMEOUT_SECONDS = 30
KEEPALIVE_SECONDS = 4
"""Below uvicorn's 5 seconds, so that no request is sent on a connection that vLLM is closing."""
MAX_HEADER_BYTES = 2**20
CONNECT_ERRORS = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
    aiohttp.InvalidURL,
)


class _IsolatedOpenAI(openai.AsyncOpenAI):
    """The SDK's client, without the headers that it reads from `OPENAI_*` variables."""

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        return {"Content-Type": "application/json"}


class Client:
    """The connections to `model`. `timeout` limits each request, in seconds."""

    def __init__(self, model: EndpointModel, credentials: Credentials, timeout: float) -> None:
        self.model = model
        self.timeout = timeout
        self.is_ollama = False
        self._unsupported_parameters: set[str] = set()
        self._proxy = proxies.find_proxy(model.base_url)
        self._redactor = Redactor(
            credentials.secrets + (self._proxy.secrets if self._proxy else [])
        )
        self._sdk = _IsolatedOpenAI(
            base_url=model.base_url,
            # If these are None, the SDK reads them from the environment.
            api_key=credentials.api_key,
            admin_api_key="",
            default_query=credentials.query,
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT_SECONDS),
            http_client=self._create_http_client(),
        )
        omitted = ["x-stainless-retry-count", *([] if credentials.api_key else ["Authorization"])]
        headers: dict[str, str | openai.Omit] = dict.fromkeys(omitted, openai.omit)
        self._options: openai.RequestOptions = {"headers": headers | credentials.headers}

    async def aclose(self) -> None:
        """Close all connections."""
        await self._sdk.close()

    async def list_models(self) -> list[str]:
        """Return the ids that the service lists, or an empty list if it has no such route."""
        with suppress(EndpointError, KeyError, TypeError):
            _, payload = await self._fetch_json("models")
            return [str(entry["id"]) for entry in self._redactor.redact_reply(payload)["data"]]
        return []

    async def send_request(self, request: Request) -> Reply:
        """Return the reply to `request`, or raise `EndpointError`."""
        body = bodies.build_request_body(self.model, request)
        unsupported = set(self._unsupported_parameters)
        while True:
            for name in unsupported:
                body.pop(name, None)
            try:
                reply = await self._post_completion(body)
            except RejectedError as error:
                # A server that does not know a sampling parameter has no default to override.
                optional = (body.keys() & bodies.NEUTRAL_SAMPLING) - self.model.extra_body.keys()
                if not (rejected := optional & set(re.findall(r"\w+", error.response_text))):
                    raise
                unsupported |= rejected
            else:
                self._unsupported_parameters |= unsupported
                return reply

    def _create_http_client(self) -> httpx2.AsyncClient:
        def create_session() -> aiohttp.ClientSession:
            # The session has no default headers, because aiohttp also sends those to a proxy.
            return aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(
                    limit=0, keepalive_timeout=KEEPALIVE_SECONDS, ssl=transport.ssl_context
                ),
                cookie_jar=aiohttp.DummyCookieJar(),
                # The SDK has no option for these. aiohttp's defaults are 8 kB and 128 headers.
                max_line_size=MAX_HEADER_BYTES,
                max_field_size=MAX_HEADER_BYTES,
                max_headers=4096,
            )

        proxy = httpx2.Proxy(self._proxy.url) if self._proxy else None
        transport = AiohttpTransport(client=create_session, proxy=proxy)
        headers = {"Accept": "application/json", "User-Agent": "undertow"}
        return openai.DefaultAioHttpClient(
            transport=transport, headers=headers, follow_redirects=False
        )

    async def _post_completion(self, body: dict[str, Any]) -> Reply:
        content = json.dumps(body, separators=(",", ":")).encode()
        response, payload = await self._fetch_json("chat/completions", content)
        self.is_ollama |= get_field(payload, "system_fingerprint") == "fp_ollama"
        if replies.find_error(response.status_code, payload) is None:
            payload = self._redactor.redact_reply(payload)
        else:
            payload = self._redactor.redact_error(payload)
        try:
            return replies.parse_response(response.status_code, payload)
        except TransientError as error:
            error.retry_after = retries.parse_retry_delay(error, response.headers, payload)
            error.should_retry = response.headers.get("x-should-retry") != "false"
            raise

    async def _fetch_json(
        self, path: str, content: bytes | None = None
    ) -> tuple[httpx2.Response, Any]:
        """POST `content` to `path`, or GET it. A body that is not JSON is returned as text."""
        try:
            # One deadline for all reads: OpenRouter sends whitespace while it waits.
            async with asyncio.timeout(self.timeout):
                response = await self._call_sdk(path, content)
        except (TimeoutError, openai.APIConnectionError, aiohttp.ClientError) as error:
            raise self._convert_connection_error(error) from None
        if response.status_code == 407:
            raise self._make_proxy_login_error()
        text = response.content.decode(errors="replace")
        try:
            return response, json.loads(text)
        except ValueError:
            return response, text

    async def _call_sdk(self, path: str, content: bytes | None) -> httpx2.Response:
        # `chat.completions.create` validates every message, which takes longer than sending it.
        # The SDK caches the parse of an absolute URL, but joins a relative one on each call.
        url = f"{self.model.base_url.rstrip('/')}/{path}"
        sdk, options = self._sdk, self._options
        try:
            if content is None:
                return await sdk.get(url, cast_to=httpx2.Response, options=options)
            return await sdk.post(url, cast_to=httpx2.Response, content=content, options=options)
        except openai.APIStatusError as error:
            return error.response

    def _convert_connection_error(self, error: BaseException) -> EndpointError:
        # The SDK wraps httpx2's exception, which wraps aiohttp's.
        while isinstance(error, openai.APIError | httpx2.HTTPError) and error.__cause__:
            error = error.__cause__
        cause = self._redactor.redact_error(str(error) or type(error).__name__)
        route = f" through {self._proxy.description}" if self._proxy else ""
        if isinstance(error, aiohttp.ClientHttpProxyError) and error.status == 407:
            return self._make_proxy_login_error()
        if isinstance(error, CONNECT_ERRORS):
            return UnreachableError(f"{self.model.base_url} cannot be reached{route}: {cause}.")
        if isinstance(error, TimeoutError):
            message = f"The request timed out after query.timeout, {self.timeout:g} s."
        else:
            message = f"The connection{route} broke: {cause}."
        failure = TransientError(message)
        failure.has_unknown_cost = True
        return failure

    def _make_proxy_login_error(self) -> EndpointError:
        proxy = self._proxy.description if self._proxy else "the network's proxy"
        return EndpointError(f"Proxy authentication failed (407). Check the login for {proxy}.")
