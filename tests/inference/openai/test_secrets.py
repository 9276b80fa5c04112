"""A secret is sent only to its own endpoint, and is never shown or stored."""

import base64
import gzip
import html
import json
import os
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from urllib.parse import quote, urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from endpoint_jobs import get_prompt, make_job, run_and_fetch
from server import RawResponse, make_error, serve
from undertow import params
from undertow.core.errors import UndertowError

pytestmark = pytest.mark.usefixtures("minimal_project")

KEY = "sk-test-0123456789abcdef"
BASE64_KEY = "c2VjcmV0S2V5/QUJD+RUZH=="
PASSWORD = "hunter2@proxy"
PROXIED_HOST = "endpoint.invalid"
"""Never resolved: the tests' loopback proxies answer for it."""


@pytest.fixture(autouse=True)
def clear_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def read_all_output(directory, capsys):
    """Return all that was printed, and the content of every file under `directory`."""
    paths = [path for path in directory.rglob("*") if path.is_file()]
    contents = [
        gzip.decompress(p.read_bytes()) if p.suffix == ".gz" else p.read_bytes() for p in paths
    ]
    return f"{capsys.readouterr()} {contents}"


def copy_stream(source, destination):
    with suppress(OSError):
        while chunk := source.recv(65536):
            destination.sendall(chunk)
        destination.shutdown(socket.SHUT_WR)


@contextmanager
def serve_connect_proxy(status, upstream=None):
    """Answer each CONNECT with `status`, and tunnel to the loopback server `upstream`, if any.

    Yield the proxy's address and the list of CONNECT requests that it received.
    """
    requests = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            requests.append(b"".join(iter(self.rfile.readline, b"\r\n")).decode())
            self.wfile.write(f"HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n".encode())
            if upstream:
                with socket.create_connection(("127.0.0.1", urlsplit(upstream.url).port)) as target:
                    threading.Thread(
                        target=copy_stream, args=(target, self.request), daemon=True
                    ).start()
                    copy_stream(self.request, target)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{proxy.server_address[1]}", requests
        finally:
            proxy.shutdown()


@pytest.fixture
def server_ssl_context(tmp_path, monkeypatch):
    """A context with a self-signed certificate for `PROXIED_HOST`, which the client trusts."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN={PROXIED_HOST}")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1)
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(PROXIED_HOST)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, path = serialization.Encoding.PEM, tmp_path / "server.pem"
    key_bytes = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.write_bytes(certificate.public_bytes(pem) + key_bytes)
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


def test_sdk_environment_variables_are_not_sent(tmp_path, monkeypatch):
    for name in ["API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"]:
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: ambient\nX-Secret: ambient")
    (tmp_path / ".env").write_text(f"A_KEY={KEY}\n")
    with serve(lambda body: "hi") as keyed, serve(lambda body: "hi") as keyless:
        assert not run_and_fetch(make_job(keyed, api_key_env="A_KEY"), make_job(keyless))[0]
    assert keyed.headers[0]["Authorization"] == f"Bearer {KEY}"
    assert "Authorization" not in keyless.headers[0]
    assert "ambient" not in str(keyed.headers + keyless.headers)


def test_redirect_is_not_followed(monkeypatch):
    monkeypatch.setenv("A_KEY", KEY)
    with serve(lambda body: "hi") as other:
        moved = RawResponse("", 307, {"Location": f"{other.url}/chat/completions"})
        with serve(lambda body: moved) as server:
            assert "redirect" in run_and_fetch(make_job(server, api_key_env="A_KEY"))[0]["m"]
    assert not other.requests


@pytest.mark.parametrize(
    "keys",
    [
        {"api_key_env": "NO_KEY"},
        {"extra_headers": {"A": "${NO_KEY}"}},
        {"extra_query": {"a": "${NO_KEY}"}},
    ],
)
def test_missing_variable_is_named_before_any_request(keys):
    with serve(lambda body: "hi") as server, pytest.raises(UndertowError, match="b: NO_KEY is not"):
        run_and_fetch(make_job(server, name="a"), make_job(server, name="b", **keys))
    assert not server.requests


@pytest.mark.parametrize(
    "keys",
    [
        {"api_key_env": KEY},
        {"api_key_env": "gsk_" + "aB3" * 12},
        {"base_url": f"http://me:{KEY}@localhost/v1"},
        {"base_url": "localhost:8000"},
        {"extra_body": {"stream": True}},
        {"extra_headers": {f"api-key: {KEY}": ""}},
        {"extra_headers": {"A": f"{KEY}\r\nB: c"}},
        {"extra_headers": {"Host": "other"}},
        {"extra_query": {"key": "${" + KEY + "}"}},
    ],
)
def test_invalid_setting_is_named_but_not_quoted(keys):
    model = {"backend": "openai", "model": "m", "base_url": "http://localhost"} | keys
    with pytest.raises(UndertowError, match=f"models.m.{next(iter(keys))}") as raised:
        params.validate(params.Params, {"models": {"m": model}, "studies": {}})
    assert KEY not in str(raised.value)


def test_extra_headers_and_query_are_sent_with_variables_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("A_KEY", BASE64_KEY)
    (tmp_path / ".env").write_text("ORG=org-1\n")
    headers = {"OpenAI-Organization": "${ORG}", "authorization": "Token ${A_KEY}", "X-Cost": "$5"}
    query = {"api-version": "2025-04-01-preview", "key": "${A_KEY}"}
    with serve(lambda body: "hi") as server:
        assert not run_and_fetch(make_job(server, extra_headers=headers, extra_query=query))[0]
    assert [server.headers[0].getall(name) for name in headers] == [
        ["org-1"],
        [f"Token {BASE64_KEY}"],
        ["$5"],
    ]
    assert server.queries == [query | {"key": BASE64_KEY}]


def test_variable_with_newline_is_rejected_but_not_quoted(monkeypatch):
    monkeypatch.setenv("A_KEY", f"{KEY}\nB: c")
    with serve(lambda body: "hi") as server, pytest.raises(UndertowError, match="A_KEY") as raised:
        run_and_fetch(make_job(server, extra_headers={"A": "${A_KEY}"}))
    assert KEY not in str(raised.value) and not server.requests


@pytest.mark.parametrize(
    "keys",
    [
        {"api_key_env": "A_KEY"},
        {"extra_headers": {"api-key": "Key ${A_KEY}"}},
        {"extra_query": {"key": "${A_KEY}"}},
    ],
)
@pytest.mark.parametrize(
    "escaped",
    [
        BASE64_KEY,
        BASE64_KEY.replace("=", r"\u003d").replace("/", r"\/").replace("+", r"\u002B"),
        BASE64_KEY.replace("=", r"\\u003d").replace("/", r"\\\/"),
        "".join(rf"\u{ord(character):04x}" for character in BASE64_KEY),
        quote(BASE64_KEY, safe=""),
        html.escape(BASE64_KEY).replace("=", "&#x3D;"),
    ],
)
def test_quoted_secret_is_redacted_in_any_escaping(tmp_path, monkeypatch, capsys, keys, escaped):
    monkeypatch.setenv("A_KEY", BASE64_KEY)
    script = iter(
        [
            RawResponse(
                '{"choices": [{"message": {"content": "It is KEY."}}]}'.replace("KEY", escaped)
            ),
            RawResponse(f"<p>Bad key: {escaped}</p>", 400),
            RawResponse('{"error": {"message": "Bad key: KEY"}}'.replace("KEY", escaped), 401),
        ]
    )
    with serve(lambda body: next(script)) as server:
        job = make_job(server, 2, concurrency=1, **keys)
        messages = [run_and_fetch(job)[0]["m"], (result := run_and_fetch(job))[0]["m"]]
    assert all("Bad key: [key]" in message for message in messages)
    assert [reply.text for reply in result[1]] == ["It is [key]."]
    assert BASE64_KEY[:12] not in read_all_output(tmp_path, capsys)


def test_short_key_is_redacted_in_errors_but_not_in_replies(monkeypatch):
    monkeypatch.setenv("A_KEY", "ollama")

    def respond(body):
        return "I use ollama" if get_prompt(body) == "q0" else make_error(401, "Bad key: ollama.")

    with serve(respond) as server:
        stopped, [reply] = run_and_fetch(make_job(server, 2, api_key_env="A_KEY", concurrency=1))
    assert ("Bad key: [key]" in stopped["m"], reply.text) == (True, "I use ollama")


def test_http_proxy_is_used_except_for_loopback(monkeypatch):
    with serve(lambda body: "proxied") as proxy, serve(lambda body: "direct") as server:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        remote_job = make_job(server, name="remote", base_url=f"http://{PROXIED_HOST}/v1/")
        _, replies = run_and_fetch(make_job(server), remote_job)
    assert [reply.text for reply in replies] == ["direct", "proxied"]
    assert proxy.headers[0]["Host"] == PROXIED_HOST


@pytest.mark.parametrize("login", ["", f"me:{quote(PASSWORD)}@"])
def test_key_passes_https_proxy_only_inside_tls(monkeypatch, server_ssl_context, login):
    monkeypatch.setenv("A_KEY", KEY)
    keys = {"api_key_env": "A_KEY", "extra_headers": {"api-key": "${A_KEY}"}}
    with (
        serve(lambda body: "hi", ssl_context=server_ssl_context) as server,
        serve_connect_proxy("200 OK", server) as (address, connect_requests),
    ):
        monkeypatch.setenv("HTTPS_PROXY", f"http://{login}{address}")
        assert not run_and_fetch(make_job(server, base_url=f"https://{PROXIED_HOST}/v1", **keys))[0]
    [connect_request], [headers] = connect_requests, server.headers
    assert KEY not in connect_request
    assert (base64.b64encode(f"me:{PASSWORD}".encode()).decode() in connect_request) == bool(login)
    assert headers["Authorization"] == f"Bearer {KEY}" and "Proxy-Authorization" not in headers


@pytest.mark.parametrize(
    ("scheme", "status"), [("https", 407), ("https", 502), ("http", 407), ("http", 403)]
)
def test_proxy_error_does_not_reveal_password(tmp_path, monkeypatch, capsys, scheme, status):
    token = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
    message = f"Denied {PASSWORD} {token}"
    with (
        serve(lambda body: RawResponse(json.dumps(message), status)) as http_proxy,
        serve_connect_proxy(f"{status} {message}") as (address, _),
    ):
        if scheme == "http":
            address = urlsplit(http_proxy.url).netloc
        monkeypatch.setenv("ALL_PROXY", f"http://me:{quote(PASSWORD)}@{address}")
        stopped, _ = run_and_fetch(make_job(http_proxy, base_url=f"{scheme}://{PROXIED_HOST}/v1"))
    assert str(status) in stopped["m"]
    assert status == 403 or f"the proxy http://{address} in ALL_PROXY" in stopped["m"]
    output = read_all_output(tmp_path, capsys)
    assert "hunter2" not in output and token not in output


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("socks5://me:hunter2@ADDRESS", r"proxy socks5://127.0.0.1:\d+ in HTTPS_PROXY: only http"),
        ("http://me:hunter2/x@ADDRESS", "HTTPS_PROXY is not a URL"),
    ],
)
def test_unusable_proxy_is_named_before_any_request(monkeypatch, url, expected):
    with serve(lambda body: "hi") as server, serve_connect_proxy("502 No") as (address, requests):
        monkeypatch.setenv("HTTPS_PROXY", url.replace("ADDRESS", address))
        with pytest.raises(UndertowError, match=expected) as raised:
            run_and_fetch(make_job(server, base_url=f"https://{PROXIED_HOST}/v1"))
    assert "hunter2" not in str(raised.value) and not requests
