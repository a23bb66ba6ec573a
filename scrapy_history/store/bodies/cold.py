"""Where packs are kept: a directory or S3. Every failure is a StoreError."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from scrapy_history.errors import StoreError, UsageError


class ColdStore(ABC):
    """`address` and `endpoint` are remembered with each pack, so they hold no credentials."""

    address: str
    endpoint: str | None = None

    @abstractmethod
    def prepare(self) -> None:
        """Fails where the place is wrong, before any pack is recorded as being there."""

    @abstractmethod
    def write(self, name: str, data: bytes) -> None:
        """Durable on return."""

    @abstractmethod
    def read(self, name: str, start: int, length: int) -> bytes:
        """Short where the pack is."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """A pack that isn't there is no error."""

    def beside(self, address: str, endpoint: str | None) -> "ColdStore":
        """Another cold store, opened with this one's credentials where they may apply."""
        return open_cold_store(address, {"AWS_ENDPOINT_URL": endpoint})

    @contextmanager
    def _failing(self, *errors: type[Exception]) -> Iterator[None]:
        try:
            yield
        except errors as error:
            raise StoreError(
                f"The cold store {self.address} failed: {str(error).rstrip('.')}. "
                "Check HISTORY_COLD_STORE and your access to it."
            ) from None


class _Directory(ColdStore):
    def __init__(self, path: str) -> None:
        self._path = Path(path).expanduser().absolute()
        self.address = str(self._path)

    def write(self, name: str, data: bytes) -> None:
        with self._failing(OSError):
            with (self._path / name).open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            _sync(self._path)
            _sync(self._path.parent)

    def prepare(self) -> None:
        with self._failing(OSError):
            self._path.mkdir(parents=True, exist_ok=True)

    def read(self, name: str, start: int, length: int) -> bytes:
        with self._failing(OSError), (self._path / name).open("rb") as file:
            file.seek(start)
            return file.read(length)

    def delete(self, name: str) -> None:
        # Syncing fails where the directory is gone: an unmounted disk still holds the pack.
        with self._failing(OSError):
            (self._path / name).unlink(missing_ok=True)
            _sync(self._path)


def _sync(directory: Path) -> None:
    if os.name != "posix":
        directory.stat()
        return
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class _S3(ColdStore):
    def __init__(self, bucket: str, prefix: str, aws: Mapping[str, Any]) -> None:
        self._bucket = bucket
        self._prefix = f"{prefix}/" if prefix else ""
        self._aws = aws
        self._client: Any = None
        self._lock = threading.Lock()
        self.address = f"s3://{bucket}/{prefix}".rstrip("/")
        if endpoint := aws.get("AWS_ENDPOINT_URL"):
            parts = urlsplit(endpoint)
            self.endpoint = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    def prepare(self) -> None:
        with self._connected() as client:
            client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix, MaxKeys=1)

    def write(self, name: str, data: bytes) -> None:
        with self._connected() as client:
            client.put_object(Bucket=self._bucket, Key=self._prefix + name, Body=data)

    def read(self, name: str, start: int, length: int) -> bytes:
        with self._connected() as client:
            span = f"bytes={start}-{start + length - 1}"
            answer = client.get_object(Bucket=self._bucket, Key=self._prefix + name, Range=span)
            return bytes(answer["Body"].read())

    def delete(self, name: str) -> None:
        """In a bucket that keeps versions, a plain delete only hides the pack, so each version is named."""
        key = self._prefix + name
        with self._connected() as client:
            while True:
                try:
                    version = client.head_object(Bucket=self._bucket, Key=key).get("VersionId")
                except client.exceptions.ClientError as error:
                    if error.response["Error"]["Code"] in ("404", "NoSuchKey"):
                        return
                    raise
                if version in (None, "null"):
                    client.delete_object(Bucket=self._bucket, Key=key)
                    return
                client.delete_object(Bucket=self._bucket, Key=key, VersionId=version)

    def beside(self, address: str, endpoint: str | None) -> ColdStore:
        if endpoint == self.endpoint:
            return open_cold_store(address, self._aws)
        return super().beside(address, endpoint)

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        try:
            from botocore.exceptions import BotoCoreError, ClientError

            with self._failing(BotoCoreError, ClientError, ValueError):
                with self._lock:
                    self._client = self._client or self._connect()
                yield self._client
        except ImportError:
            raise StoreError(f"The cold store {self.address} needs boto3: pip install boto3") from None

    def _connect(self) -> Any:
        import boto3
        from botocore.config import Config

        setting = self._aws.get
        return boto3.session.Session().client(
            "s3",
            aws_access_key_id=setting("AWS_ACCESS_KEY_ID"),
            aws_secret_access_key=setting("AWS_SECRET_ACCESS_KEY"),
            aws_session_token=setting("AWS_SESSION_TOKEN"),
            region_name=setting("AWS_REGION_NAME"),
            endpoint_url=self.endpoint,
            use_ssl=_switch(setting("AWS_USE_SSL")) is not False,
            verify=_switch(setting("AWS_VERIFY")),
            config=Config(connect_timeout=10, retries={"mode": "standard"}),
        )


def _switch(value: Any) -> Any:
    """Settings from the command line are text, and AWS_VERIFY may also be a path."""
    return {"true": True, "1": True, "false": False, "0": False}.get(str(value).lower(), value)


def open_cold_store(address: str, aws: Mapping[str, Any]) -> ColdStore:
    """Checks the address and touches nothing. `aws` holds Scrapy's AWS_* settings."""
    if address and "://" not in address:
        return _Directory(address)
    scheme, _, rest = address.partition("://")
    place, _, path = rest.partition("/")
    if scheme == "file" and place in ("", "localhost") and path:
        return _Directory(url2pathname(f"/{path}"))
    if scheme == "s3" and ("@" in rest or ":" in place):
        raise UsageError(
            "HISTORY_COLD_STORE must not hold credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    if scheme == "s3" and place:
        return _S3(place, path.strip("/"), aws)
    raise UsageError("HISTORY_COLD_STORE must be a directory or s3://BUCKET/PREFIX.")
