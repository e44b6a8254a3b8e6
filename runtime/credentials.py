"""Where the API server is and who we are. The only module that imports kr8s."""

import os
import ssl
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio
import kr8s.asyncio
import yaml

from runtime.errors import SetupError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_EXEC_PLUGIN_SECONDS = 60


@dataclass(frozen=True)
class Source:
    """One place to load credentials from. There is no falling back from it to another."""

    kubeconfig: str | None
    """Paths joined as in KUBECONFIG. None stands for the pod's service account."""
    context: str | None = None


@dataclass(frozen=True)
class Credentials:
    server: str
    namespace: str
    tls: ssl.SSLContext | bool
    tls_server_name: str | None
    proxy: str | None
    token: str | None
    token_file: Path | None
    impersonation: tuple[tuple[str, str], ...]


def locate(kubeconfig: str | None, context: str | None = None, *, home: bool = False) -> Source:
    """Picks the flag, else KUBECONFIG, else (with `home`) ~/.kube/config, else the service account."""
    named = kubeconfig or os.environ.get("KUBECONFIG")
    default = Path("~/.kube/config").expanduser()
    if not named and home and default.is_file():
        named = str(default)
    if named:
        paths = [Path(path).expanduser() for path in named.split(os.pathsep) if path]
        present = [str(path) for path in paths if path.is_file()]
        if not present:
            raise SetupError(f"kubeconfig {named} does not exist")
        return Source(os.pathsep.join(present), context)
    if context or "KUBERNETES_SERVICE_HOST" not in os.environ or not SERVICE_ACCOUNT.is_dir():
        raise SetupError(
            "no kubeconfig: pass --kubeconfig, set KUBECONFIG, or run in a pod with a service account"
        )
    return Source(None)


async def load(source: Source) -> Credentials:
    # kr8s's factory would share a client between clusters and call the server with no deadline. Given no
    # kubeconfig, it would read the one in the home folder, so it gets a path that cannot exist.
    auth = kr8s.asyncio.Api(
        bypass_factory=True,
        kubeconfig=source.kubeconfig or f"{os.devnull}/none",
        serviceaccount="" if source.kubeconfig else str(SERVICE_ACCOUNT),
        context=source.context,
        namespace="unused",  # stops kr8s looking it up in the current context, which may not be ours
    ).auth
    try:
        with anyio.fail_after(_EXEC_PLUGIN_SECONDS):
            await auth.reauthenticate()
        return await (_from_kubeconfig(auth) if source.kubeconfig else _from_service_account(auth))
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RuntimeError,
        yaml.YAMLError,
        subprocess.SubprocessError,
    ) as error:
        what = f"kubeconfig {source.kubeconfig}" if source.kubeconfig else "the service account"
        raise SetupError(f"cannot use {what}: {_describe(error)}") from error
    finally:
        _remove_temporary_files(auth)


def _describe(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"{error} is missing"
    if isinstance(error, TypeError | AttributeError | IndexError):
        return "it does not hold a context with a cluster and a user"
    return " ".join(str(error).split()) or type(error).__name__


async def _from_service_account(auth: Any) -> Credentials:
    namespace = (SERVICE_ACCOUNT / "namespace").read_text().strip()
    tls = await auth.ssl_context()
    return Credentials(auth.server, namespace, tls, None, None, None, SERVICE_ACCOUNT / "token", ())


async def _from_kubeconfig(auth: Any) -> Credentials:
    context = auth.kubeconfig.get_context(auth.active_context)
    user: Mapping[str, Any] = auth.kubeconfig.get_user(context["user"])
    tls = await auth.ssl_context()
    if isinstance(tls, ssl.SSLContext) and not auth.server_ca_file:
        tls.load_default_certs()  # kr8s leaves the trust store empty
    # kr8s ignores tokenFile and impersonation. Ignoring the second would act with the wrong rights.
    folder = Path(auth.kubeconfig.get_path(auth.active_context)).parent
    token_file = folder / user["tokenFile"] if user.get("tokenFile") else None
    impersonation = [("Impersonate-User", user["as"])] if user.get("as") else []
    impersonation += [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
    return Credentials(
        server=auth.server.rstrip("/"),
        namespace=context.get("namespace") or "default",
        tls=tls,
        tls_server_name=auth.tls_server_name,
        proxy=auth.proxy,
        token=auth.token,
        token_file=token_file,
        impersonation=tuple(impersonation),
    )


def _remove_temporary_files(auth: Any) -> None:
    """kr8s writes inline keys and certificates to temporary files, and leaves them there."""
    for path, section, inline in (
        (auth.client_key_file, auth._user, "client-key-data"),
        (auth.client_cert_file, auth._user, "client-certificate-data"),
        (auth.server_ca_file, auth._cluster, "certificate-authority-data"),
    ):
        if path and inline in section and Path(path).name != Path(section.get(inline[:-5], "")).name:
            Path(path).unlink(missing_ok=True)
