"""HashiCorp Vault in development mode."""

import secrets
from collections.abc import Sequence
from pathlib import Path

import hvac

from sync_platform_tests.servers.programs import find
from sync_platform_tests.servers.server import HOST, Server


class Vault(Server):
    """Unsealed, with a version 2 key-value engine at `secret/`.

    Development mode keeps secrets in memory, so a restart keeps the address and token but starts empty.
    """

    def __init__(self, folder: Path | None = None, tls: bool = False) -> None:
        super().__init__(folder)
        self.address = f"http{'s' * tls}://{HOST}:{self.port}"
        self.authority = self.folder / "vault-ca.pem" if tls else None
        self.token = secrets.token_hex(12)

    def client(self) -> hvac.Client:
        return hvac.Client(url=self.address, token=self.token, timeout=10, verify=str(self.authority or ""))

    def _command(self) -> Sequence[str | Path]:
        listen = f"-dev-listen-address={HOST}:{self.port}"
        mode = ["-dev-tls", f"-dev-tls-cert-dir={self.folder}"] if self.authority else ["-dev"]
        return [find("vault", conda="vault"), "server", *mode, "-dev-no-store-token", listen]

    def _environment(self) -> dict[str, str]:
        return {"VAULT_DEV_ROOT_TOKEN_ID": self.token, "CHECKPOINT_DISABLE": "1"}

    def _ready(self) -> bool:
        try:
            self.client().secrets.kv.v2.read_configuration()
        except (OSError, hvac.exceptions.VaultError):
            return False
        return True
