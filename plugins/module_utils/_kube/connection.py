"""Builds an authenticated connection pool from the connection options, using the kubernetes package."""

from __future__ import annotations

import os
import re
import ssl
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote, urlsplit

from .._errors import MaintenanceError
from .._inputs import parse_names
from .._objects import Obj
from .dialer import Dialer, install_dialer
from .kubeconfig import DEFAULT_PATH, REMOTE_KUBECONFIG_HINT, load_kubeconfig

if TYPE_CHECKING:
    from collections.abc import Iterator

    from urllib3 import HTTPHeaderDict, PoolManager

POOL_SIZE = 32
# Without a cache, the kubernetes package runs an exec plugin for every request in a token's last five minutes.
_TOKEN_CACHE_SECONDS = 30
_CONFIG_LOAD_LOCK = threading.Lock()
_LOOPBACK_HOST = re.compile(r"localhost|127(\.\d+){3}|::1")

_Headers = list[tuple[str, str]]


@dataclass(frozen=True)
class Credentials:
    """The connection options. An option that is None is taken from the kubeconfig or the pod's ServiceAccount."""

    options: Obj = field(repr=False)
    temp_directory: Path
    dialer: Dialer | None = None  # Replaces both a direct connection and a proxy.
    client_key: bytes = field(default=b"", repr=False)  # In PEM format. It is never written to a file.


class ApiConnection:
    """A thread-safe connection pool to one API server, with the headers that authenticate a request."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._lock = threading.Lock()
        self._token_read_time = 0.0
        self._token = ""
        self._thread_state = threading.local()  # The configuration that each thread's last request used.
        self._configuration, self._impersonation, self.pool, self.context_name = _connect(credentials)
        self._url = str(self._configuration.host).rstrip("/")
        parts = urlsplit(self._url)
        self.server = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()

    def build_headers(self) -> HTTPHeaderDict:
        from urllib3._collections import HTTPHeaderDict  # Public only from urllib3 2 on.

        with self._lock:
            self._thread_state.configuration = self._configuration
            if not self._token_read_time or time.monotonic() - self._token_read_time > _TOKEN_CACHE_SECONDS:
                settings = self._configuration.auth_settings().values()
                self._token = next((str(setting["value"]).strip() for setting in settings), "")
                self._token_read_time = time.monotonic()
            headers = HTTPHeaderDict(self._impersonation)
            if self._token:
                headers["Authorization"] = self._token
            return headers

    def reauthenticate(self) -> None:
        """Reload the credentials after a 401. They are discarded if they now point to a different server."""
        with self._lock:
            if self._thread_state.configuration is not self._configuration:
                return  # Another thread already reloaded them, and an exec plugin can take seconds.
            configuration, impersonation, pool, _context_name = _connect(self._credentials)
            if str(configuration.host).rstrip("/") == self._url:
                self._configuration, self._impersonation, self.pool = configuration, impersonation, pool
                self._token_read_time = 0


def _connect(credentials: Credentials) -> tuple[Any, _Headers, PoolManager, str]:
    from kubernetes.config import kube_config

    with _CONFIG_LOAD_LOCK:
        try:
            configuration, impersonation, context_name = _load_configuration(credentials)
            return configuration, impersonation, _open_pool(configuration, credentials), context_name
        finally:
            # The kubernetes package writes a kubeconfig's keys to temporary files and deletes them only at a normal
            # exit. It caches their paths, so only this private function can delete them earlier.
            kube_config._cleanup_temp_files()


def _open_pool(configuration: Any, credentials: Credentials) -> PoolManager:
    import urllib3
    from kubernetes.client.rest import RESTClientObject

    if not configuration.verify_ssl:
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    pool: PoolManager = RESTClientObject(configuration).pool_manager
    settings = pool.connection_pool_kw
    ca_file, cert_file, key_file = (settings.pop(name, None) for name in ("ca_certs", "cert_file", "key_file"))
    with _open_pipe(credentials.client_key) as key_pipe:
        tls_context = _create_tls_context(configuration, ca_file, cert_file, key_pipe or key_file)
    settings.update(maxsize=POOL_SIZE, ssl_context=tls_context)
    if credentials.dialer:
        install_dialer(pool, credentials.dialer)
    return pool


@contextmanager
def _open_pipe(content: bytes) -> Iterator[str | None]:
    """Yield a path from which `content` can be read once, or None if it is empty. The ssl module accepts only paths."""
    read_descriptor, write_descriptor = os.pipe()
    try:
        os.set_blocking(write_descriptor, False)  # Content that exceeds the pipe's buffer is not a key.
        os.write(write_descriptor, content)
        os.close(write_descriptor)
        yield f"/dev/fd/{read_descriptor}" if content else None
    finally:
        os.close(read_descriptor)


def _create_tls_context(
    configuration: Any, ca_file: str | None, cert_file: str | None, key_file: str | None
) -> ssl.SSLContext:
    """Return a TLS context that has loaded `ca_file`, `cert_file` and `key_file`, so that they can be deleted."""
    from urllib3.util.ssl_ import create_urllib3_context

    context = create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if configuration.verify_ssl else ssl.CERT_NONE)
    # Verify as kubectl does. Python 3.13's stricter default rejects the CA certificates of many older clusters.
    context.verify_flags = (context.verify_flags | ssl.VERIFY_X509_PARTIAL_CHAIN) & ~ssl.VERIFY_X509_STRICT
    try:
        if configuration.verify_ssl and not configuration.ssl_ca_cert:
            context.load_default_certs()
        if configuration.verify_ssl and ca_file:
            context.load_verify_locations(ca_file)
    except OSError as error:
        raise MaintenanceError(f"Cannot use the CA certificate: {error}") from None
    try:
        if cert_file:
            context.load_cert_chain(cert_file, key_file, password="")  # An empty password keeps OpenSSL from prompting.
    except OSError as error:
        raise MaintenanceError(f"Cannot use the client certificate with its key: {error}") from None
    return context


def _load_configuration(credentials: Credentials) -> tuple[Any, _Headers, str]:
    from kubernetes.client import Configuration
    from kubernetes.config import ConfigException, load_incluster_config

    options, configuration, context_name = credentials.options, Configuration(), ""
    user: Obj = {}
    # Clear the package's defaults: localhost, and the proxy from the environment.
    configuration.host, configuration.proxy = "", None
    if options.get("kubeconfig") in ({}, []):
        raise MaintenanceError("kubeconfig is empty. Omit it to use the default kubeconfig.")
    requested_kubeconfig = options.get("kubeconfig") or options.get("context")
    if options.get("host") and not requested_kubeconfig:
        pass  # Do not send the default kubeconfig's credentials to an explicitly given host.
    elif requested_kubeconfig or os.environ.get("KUBECONFIG") or Path(DEFAULT_PATH).expanduser().exists():
        context_name, user = load_kubeconfig(options, configuration, credentials.temp_directory)
    else:
        try:
            load_incluster_config(configuration)
        except ConfigException:
            raise MaintenanceError(
                "No cluster to connect to. Set kubeconfig, or host and api_key, or their K8S_AUTH_* variables. "
                + REMOTE_KUBECONFIG_HINT
            ) from None
    _apply_options(options, configuration)
    if not configuration.host:
        raise MaintenanceError(
            f"The kubeconfig context {context_name!r} has no server URL. Set its cluster's server, or host."
        )
    try:
        if not credentials.dialer:
            _configure_proxy(options, configuration)
    except ValueError:  # Its message contains the URL, including the password.
        raise MaintenanceError(
            "The API server's or the proxy's address is not a valid http:// or https:// URL."
        ) from None
    return configuration, _build_impersonation_headers(options, user), context_name


def _build_impersonation_headers(options: Obj, user: Obj) -> _Headers:
    impersonated = options.get("impersonate_user") or user.get("as")
    groups = options.get("impersonate_groups") or user.get("as-groups") or []
    if groups and not impersonated:
        raise MaintenanceError("impersonate_groups needs impersonate_user.")
    headers = [("Impersonate-User", impersonated)] if impersonated else []
    headers += [("Impersonate-Group", group) for group in groups]
    if impersonated and impersonated == user.get("as"):
        headers += [("Impersonate-Uid", user["as-uid"])] if user.get("as-uid") else []
        for key, values in (user.get("as-user-extra") or {}).items():
            headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return headers


def _apply_options(options: Obj, configuration: Any) -> None:
    from urllib3.util import make_headers

    if host := options.get("host"):
        configuration.host = host if "://" in host else f"https://{host}"
    for option, attribute in (("ca_cert", "ssl_ca_cert"), ("client_cert", "cert_file"), ("client_key", "key_file")):
        if options.get(option):
            if not os.path.isfile(options[option]):
                raise MaintenanceError(f"{option} must be the path of a file, and there is no such file.")
            setattr(configuration, attribute, options[option])
    if options.get("validate_certs") is not None:
        configuration.verify_ssl = options["validate_certs"]
    token = None
    if options.get("api_key"):
        token = "Bearer " + "".join(options["api_key"].strip().removeprefix("Bearer ").split())
    elif options.get("username") and options.get("password"):
        token = make_headers(basic_auth=f"{options['username']}:{options['password']}")["authorization"]
    if token:
        configuration.api_key = {"authorization": token, "BearerToken": token}
        configuration.refresh_api_key_hook = None


def _configure_proxy(options: Obj, configuration: Any) -> None:
    """Set the proxy on `configuration`. Releases of the kubernetes package read the proxy variables differently."""
    from urllib.request import getproxies_environment

    from requests.utils import should_bypass_proxies
    from urllib3.util import make_headers, parse_url

    host, environment = configuration.host, getproxies_environment()
    explicit_proxy = options.get("proxy") or configuration.proxy
    proxy = explicit_proxy or environment.get(urlsplit(host).scheme)
    no_proxy = ",".join(
        parse_names(options.get("no_proxy") or (None if configuration.proxy else environment.get("no")))
    )
    # kubectl never sends loopback through the environment's proxy.
    is_exempt_loopback = not explicit_proxy and bool(_LOOPBACK_HOST.fullmatch(urlsplit(host).hostname or ""))
    if not proxy or is_exempt_loopback or (no_proxy and should_bypass_proxies(host, no_proxy=no_proxy)):
        configuration.proxy = None
        return
    headers = {key: value for key, value in (options.get("proxy_headers") or {}).items() if value}
    address = parse_url(proxy if "://" in proxy else f"http://{proxy}")
    if address.scheme not in ("http", "https"):
        raise MaintenanceError("Only http:// and https:// proxies are supported.")
    if address.auth:
        headers.setdefault("proxy_basic_auth", unquote(address.auth))
    configuration.proxy, configuration.no_proxy = address._replace(auth=None).url, None
    configuration.proxy_headers = make_headers(**headers)
