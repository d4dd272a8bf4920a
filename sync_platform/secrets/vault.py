"""Reads Vault's key-value store, version 1 or 2."""

from __future__ import annotations

import os
from pathlib import Path

import hvac
import requests
from hvac import exceptions

from sync_platform.config.engine import VaultSettings
from sync_platform.model.errors import ConfigError, SyncError, Unreachable


def read_kv(settings: VaultSettings, token: str, path: str, base: Path) -> dict[str, object]:
    """The fields of the secret at `MOUNT/PATH`."""
    address = settings.address or os.environ.get("VAULT_ADDR")
    if not address:
        raise ConfigError("Vault's address is not set", "Set vault.address in engine.yaml, or VAULT_ADDR.")
    authority = settings.ca_cert or os.environ.get("VAULT_CACERT")
    client = hvac.Client(
        address,
        token or None,
        verify=str(base / authority) if authority else True,
        namespace=settings.namespace or os.environ.get("VAULT_NAMESPACE"),
        timeout=15,
    )
    try:
        # Any token that may read a path may also ask which mount holds it.
        mount = client.adapter.get(f"/v1/sys/internal/ui/mounts/{path}")["data"]
        inside = path.removeprefix(mount["path"])
        if (mount.get("options") or {}).get("version") == "2":
            secret = client.secrets.kv.v2.read_secret_version(
                inside, mount_point=mount["path"].rstrip("/"), raise_on_deleted_version=True
            )
            return dict(secret["data"]["data"])
        return dict(client.secrets.kv.v1.read_secret(inside, mount["path"].rstrip("/"))["data"])
    except (exceptions.Forbidden, exceptions.Unauthorized):
        raise SyncError(
            f"Vault at {address} denied reading {path}",
            "Check the mount's name, that the token is valid, and that its policy allows the path.",
        ) from None
    except exceptions.InvalidPath:
        raise SyncError(
            f"Vault at {address} has no secret at {path}", "Write it, or mend the path."
        ) from None
    except exceptions.VaultDown:
        raise Unreachable(f"Vault at {address} is sealed or down", "Unseal it.", True) from None
    except (requests.RequestException, exceptions.VaultError) as error:
        raise Unreachable(
            f"Vault at {address} is unreachable ({type(error).__name__})",
            "Check vault.address, and vault.ca-cert for a private authority.",
            True,
        ) from None
    finally:
        client.adapter.close()
