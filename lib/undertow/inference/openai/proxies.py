"""Select the proxy for an endpoint from the standard environment variables."""

import base64
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from undertow.core.errors import UndertowError

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True, repr=False)
class Proxy:
    """An HTTP proxy."""

    url: str
    """Includes the login, so it must never be shown."""
    description: str
    """The address without the login, and the variable that sets it."""
    secrets: list[str]


def find_proxy(base_url: str) -> Proxy | None:
    """Return the proxy for `base_url`, if any. Raise `UndertowError` if it cannot be used."""
    target, proxy_urls = urlsplit(base_url), getproxies()
    scheme = target.scheme if proxy_urls.get(target.scheme) else "all"
    url = proxy_urls.get(scheme)
    if not url or target.hostname in LOOPBACK_HOSTS or proxy_bypass(target.netloc):
        return None
    url, variable = url if "://" in url else f"http://{url}", f"{scheme.upper()}_PROXY"
    if not _is_valid_url(url):
        raise UndertowError(
            f"{variable} is not a URL such as http://user:password@host:port. "
            "Percent-encode any punctuation in the password."
        )
    parts = urlsplit(url)
    description = f"the proxy {parts.scheme}://{parts.netloc.rpartition('@')[2]} in {variable}"
    if parts.scheme not in ("http", "https"):
        raise UndertowError(
            f"Cannot use {description}: only http:// and https:// proxies are supported. "
            f"Change {variable}, or add {target.hostname} to NO_PROXY."
        )
    username, password = unquote(parts.username or ""), unquote(parts.password or "")
    basic_token = base64.b64encode(f"{username}:{password}".encode()).decode()
    # With no password, the username is itself a token.
    return Proxy(url, description, [password or username, basic_token] if "@" in url else [])


def _is_valid_url(url: str) -> bool:
    """An unescaped `/`, `?` or `#` in a password would make a part of it the host or port."""
    try:
        parts = urlsplit(url)
        has_suffix = parts.path.strip("/") or parts.query or parts.fragment
        is_ascii = unquote(url).isascii() and url.isprintable()
        return bool(parts.hostname) and parts.port != 0 and is_ascii and not has_suffix
    except ValueError:
        return False
