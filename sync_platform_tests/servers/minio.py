"""MinIO, an S3-compatible object store."""

import os
import secrets
from collections.abc import Sequence
from pathlib import Path

import requests
from pyarrow import fs

from sync_platform_tests.servers.programs import find
from sync_platform_tests.servers.server import HOST, Server


class Minio(Server):
    region = "us-east-1"

    def __init__(self, folder: Path | None = None) -> None:
        super().__init__(folder)
        self.endpoint = f"http://{HOST}:{self.port}"
        self.access_key = secrets.token_hex(8)
        self.secret_key = secrets.token_hex(16)

    def filesystem(self) -> fs.S3FileSystem:
        # Keeps the AWS SDK from asking a cloud's metadata service for defaults.
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        return fs.S3FileSystem(
            endpoint_override=self.endpoint,
            access_key=self.access_key,
            secret_key=self.secret_key,
            region=self.region,
            allow_bucket_creation=True,
        )

    def create_bucket(self, name: str) -> None:
        self.filesystem().create_dir(name)

    def _command(self) -> Sequence[str | Path]:
        program = find("minio", conda="minio-server")
        return [program, "server", "--quiet", "--address", f"{HOST}:{self.port}", self.folder / "data"]

    def _environment(self) -> dict[str, str]:
        return {
            "MINIO_ROOT_USER": self.access_key,
            "MINIO_ROOT_PASSWORD": self.secret_key,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }

    def _ready(self) -> bool:
        try:
            return requests.get(f"{self.endpoint}/minio/health/cluster", timeout=5).ok
        except requests.RequestException:
            return False
