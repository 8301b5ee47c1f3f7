"""The part of `fsspec.config.conf` that an origin may be sent."""

from __future__ import annotations

import contextlib
import ipaddress
from typing import Any
from urllib.parse import urlsplit

from headrace.io import origins
from headrace.io.urls import is_url

Options = dict[str, Any]

# They say how to connect. Any other option may hold a secret, or add one to a request.
_PUBLIC = {
    *("proxy", "proxy_auth", "proxy_headers", "trust_env", "ssl", "ssl_context", "verify_ssl", "connector"),
    *("timeout", "read_bufsize", "requote_redirect_url", "encoded", "block_size", "cache_type"),
}


def http_options(origin: str) -> Options:
    general = {protocol: configured(protocol) for protocol in ("http", "https")}
    layers = list(map(_public_part, general.values()))
    if (own := options_of(origin)) is not None:
        layers.append(own)
    elif origin in origins.named:
        layers += [general[protocol] for protocol in _protocols_for(origin)]
    options = {key: value for layer in layers for key, value in layer.items()}
    client = {key: value for layer in layers for key, value in (layer.get("client_kwargs") or {}).items()}
    return options | {"client_kwargs": client}


def configured(*protocols: str) -> Options:
    from fsspec.config import conf

    return {key: value for protocol in protocols for key, value in conf.get(protocol, {}).items()}


def options_of(origin: str) -> Options | None:
    """What is configured for this origin alone."""
    from fsspec.config import conf

    return next((conf[key] for key in list(conf) if is_url(key) and origins.origin_of(key) == origin), None)


def http_protocols_with_secrets() -> list[str]:
    return [name for name in ("https", "http") if _public_part(options := configured(name)) != options]


def advice_for(origin: str) -> str:
    """For an HTTP server's refusal."""
    is_named = origin in origins.named
    withheld = [p for p in http_protocols_with_secrets() if not (is_named and p in _protocols_for(origin))]
    if withheld and options_of(origin) is None:
        return not_sent(origin, withheld[0], "is plain HTTP" if is_named else "")
    return f'Credentials for it go in fsspec.config.conf["{origin}"] = {{"headers": {{...}}}}.'


def not_sent(origin: str, protocol: str, reason: str = "") -> str:
    return (
        f'The credentials configured for "{protocol}" were not sent to {origin}, which '
        f"{reason or 'is not where a list or root that you named is'}. If they are meant for it, "
        f'set fsspec.config.conf["{origin}"] = fsspec.config.conf["{protocol}"].'
    )


def _protocols_for(origin: str) -> tuple[str, ...]:
    """Its own comes last. What is configured for HTTPS never crosses a network unencrypted."""
    if origin.startswith("https:"):
        return "http", "https"
    host = urlsplit(origin).hostname or ""
    is_local = host == "localhost"
    with contextlib.suppress(ValueError):
        is_local = ipaddress.ip_address(host).is_loopback
    return ("https", "http") if is_local else ("http",)


def _public_part(options: Options) -> Options:
    public = {key: value for key, value in options.items() if key in _PUBLIC}
    if "client_kwargs" in options:
        public["client_kwargs"] = _public_part(options["client_kwargs"] or {})
    if "headers" in options:  # some hosts of public images refuse a client that does not introduce itself
        public["headers"] = {k: v for k, v in dict(options["headers"]).items() if k.lower() == "user-agent"}
    return public
