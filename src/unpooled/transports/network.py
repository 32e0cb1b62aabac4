"""What lies between a party and a hub: proxies and certificates, and what their failures mean.

Requests and the live stream both take their way from here.
"""

import ipaddress
import os
import ssl
import urllib.request
from pathlib import Path

import httpx

from unpooled.errors import InputError

NEEDS_SOCKS = "A SOCKS proxy needs two more packages. Run: pip install socksio python-socks"
_PASS_CA = (
    "If a private authority signed it, pass that authority's certificate with --ca. Otherwise "
    "the hub's operator must serve the whole chain, with the intermediate certificates."
)
_WRONG_HOST = (
    "Use the name for which it was issued in --via, or ask the hub's operator for a certificate "
    "with this one among its subjectAltNames."
)
_CERTIFICATE_CURES = {  # by OpenSSL's X509_V_ERR codes
    **dict.fromkeys((2, 7, 18, 19, 20, 21), _PASS_CA),
    9: "Check this machine's clock, and the dates of the certificate and of its authority.",
    10: "Ask the hub's operator to renew it or its authority's, or correct this machine's clock.",
    62: _WRONG_HOST,
    64: _WRONG_HOST,
}
_HUB_DOWN = "It cannot reach the hub, which may be stopped or restarting"
_NOT_A_HUB = "Check --via, and that the proxy passes this address on to the hub"
_STATUS_CURES = {
    400: "Check that --via starts with https:// if that port takes TLS",
    401: "It wants a login of its own; give that as --via https://USER:PASSWORD@HOST",
    403: "It forbids this request; ask its administrator to allow the hub's address",
    408: "The request was too slow for it",
    413: "It must let requests of 1 MB through (in nginx, client_max_body_size 1m)",
    429: "It limits the rate of requests",
    502: _HUB_DOWN,
    503: _HUB_DOWN,
    504: "It gave up waiting for the hub, and must allow 60 s (in nginx, proxy_read_timeout)",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def trusted(ca: Path | None) -> ssl.SSLContext:
    """The given authority alone; else the system's, or those of SSL_CERT_FILE."""
    try:
        context = ssl.create_default_context(cafile=ca)
    except OSError:
        raise InputError(f"--ca {ca} is not a file of PEM certificates. Check the path.") from None
    if ca is None and not os.environ.get("SSL_CERT_FILE"):
        import certifi  # some builds of Python know no authorities of their own

        context.load_verify_locations(certifi.where())
    # From 3.13 Python demands extensions that `openssl req -x509` and many company authorities
    # leave out. Signatures, dates, names and the right to sign are checked without that flag.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def proxy_for(address: httpx.URL) -> httpx.URL | None:
    """The proxy that the environment, or else the system's settings, give for an HTTPS address."""
    proxies = urllib.request.getproxies()
    given = (proxies.get("https") or proxies.get("all") or "").strip()
    hosts = (address.host, f"{address.host}:{address.port or 443}")
    if not given or any(map(urllib.request.proxy_bypass, hosts)):
        return None
    try:
        proxy = httpx.URL(given if "://" in given else f"http://{given}")
        if proxy.host and proxy.scheme in ("http", "https", "socks5", "socks5h"):
            return proxy.copy_with(raw_path=b"/", fragment=None)
    except httpx.InvalidURL:
        pass
    raise InputError(  # its value may hold a password
        "The proxy in HTTPS_PROXY or ALL_PROXY is not an address such as http://host:3128. "
        "Correct it, or add the hub to NO_PROXY."
    )


def certificate_fault(error: BaseException | None) -> str | None:
    """The cause and its cure, if a certificate lies behind this error."""
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    if error is None:
        return None
    cure = _CERTIFICATE_CURES.get(error.verify_code, "Ask the hub's operator for another.")
    return f"{error.verify_message.rstrip('.')}. {cure}"


def foreign_answer(url: str, status: int) -> str:
    """What to say of an answer that is not the hub's. Its page is never shown."""
    named = f"{status} {httpx.codes.get_reason_phrase(status)}".strip()
    cure = _STATUS_CURES.get(status, _NOT_A_HUB)
    if 300 <= status < 400:
        cure = "Redirects are not followed; give the hub's own address as --via"
    return f"{url} does not answer as an unpooled hub: a proxy or web server said {named}. {cure}"
