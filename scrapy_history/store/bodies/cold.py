"""The cold store, where packs of old bodies are kept: a directory or S3. Every failure is a StoreError."""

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

_MAY_DELETE = "Allow s3:DeleteObject and s3:DeleteObjectVersion, and lift any object lock or legal hold."


class OutOfReach(StoreError):
    """The place itself isn't there or doesn't answer, so nothing is known of what it holds."""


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
    def size(self, name: str) -> int | None:
        """None only where the place was reached, and has no such pack."""

    @abstractmethod
    def delete(self, name: str) -> bool:
        """On return no version of it is left. False if there was none."""

    def hidden_packs(self) -> list[str]:
        """Those that look deleted, but can still be read as old versions."""
        return []

    def open_other(self, address: str, endpoint: str | None) -> "ColdStore":
        """Another cold store, opened with this one's credentials where they may apply."""
        return open_cold_store(address, {"AWS_ENDPOINT_URL": endpoint})

    @contextmanager
    def _failing(self, *errors: type[Exception]) -> Iterator[None]:
        try:
            yield
        except errors as error:
            raise self._explain(error) from None

    @abstractmethod
    def _explain(self, error: Exception) -> StoreError: ...

    def _failure(self, cause: object, advice: str = "Check HISTORY_COLD_STORE and your access to it.") -> str:
        return f"The cold store {self.address} failed: {str(cause).rstrip('.')}. {advice}"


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

    def size(self, name: str) -> int | None:
        with self._failing(OSError):
            try:
                return (self._path / name).stat().st_size
            except FileNotFoundError:
                self._path.stat()  # An unmounted disk still holds the pack.
                return None

    def delete(self, name: str) -> bool:
        found = self.size(name) is not None
        with self._failing(OSError):
            (self._path / name).unlink(missing_ok=True)
            _sync(self._path)
        return found

    def _explain(self, error: Exception) -> StoreError:
        return (StoreError if os.path.isdir(self._path) else OutOfReach)(self._failure(error))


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
            try:
                answer = client.get_object(Bucket=self._bucket, Key=self._prefix + name, Range=span)
            except client.exceptions.ClientError as error:
                if _code(error) == "InvalidRange":
                    return b""
                raise
            return bytes(answer["Body"].read())

    def size(self, name: str) -> int | None:
        with self._connected() as client:
            size: int | None = self._head(client, self._prefix + name).get("ContentLength")
        return size

    def delete(self, name: str) -> bool:
        """In a bucket that keeps versions, a plain delete only hides the pack, so each version is named."""
        key = self._prefix + name
        deleted: set[str | None] = set()
        with self._connected() as client:
            while versions := self._next_to_delete(client, key, "null" if deleted else None):
                if not deleted.isdisjoint(versions):
                    raise StoreError(self._failure(f"it still has {name} after deleting it", _MAY_DELETE))
                for version in versions:
                    named = {"VersionId": version} if version else {}
                    try:
                        client.delete_object(Bucket=self._bucket, Key=key, **named)
                    except client.exceptions.ClientError as error:
                        raise StoreError(self._failure(f"it kept {name}: {error}", _MAY_DELETE)) from None
                deleted.update(versions)
        return bool(deleted)

    def _next_to_delete(self, client: Any, key: str, unnamed: str | None) -> list[str | None]:
        """Version ids. An object from a time without versioning may show none, and is then `unnamed`.

        That is None at first, for a plain delete, which takes fewer rights. Its real id is "null".
        """
        head = self._head(client, key)
        if "ContentLength" in head:
            return [head.get("VersionId", unnamed)]
        if (listed := self._versions(client, key)) is not None:
            return [entry["VersionId"] for entry in listed if entry["Key"] == key]
        # Without a list, taking each delete marker away shows what lies under it.
        headers = head["ResponseMetadata"]["HTTPHeaders"]
        return [headers.get("x-amz-version-id")] if headers.get("x-amz-delete-marker") == "true" else []

    def hidden_packs(self) -> list[str]:
        with self._connected() as client:
            listed = self._versions(client, self._prefix) or []
        versions = [entry for entry in listed if "Size" in entry and entry["Key"].endswith(".pack")]
        hidden = {entry["Key"] for entry in versions} - {v["Key"] for v in versions if v["IsLatest"]}
        return sorted(key.removeprefix(self._prefix) for key in hidden)

    def _head(self, client: Any, key: str) -> Any:
        """S3's answer, also where it says that there is no such object."""
        try:
            return client.head_object(Bucket=self._bucket, Key=key)
        except client.exceptions.ClientError as error:
            if _code(error) in ("404", "NoSuchKey", "NoSuchBucket"):
                return error.response
            raise

    def _versions(self, client: Any, prefix: str) -> list[Any] | None:
        """Versions, then delete markers. None where the role may not list them, or the service can't."""
        listing = client.get_paginator("list_object_versions")
        try:
            pages = list(listing.paginate(Bucket=self._bucket, Prefix=prefix, Delimiter="/"))
        except client.exceptions.ClientError as error:
            if _code(error) == "NoSuchBucket":
                return []
            if error.response["ResponseMetadata"]["HTTPStatusCode"] in (403, 405, 501):
                return None
            raise
        return [
            entry for kind in ("Versions", "DeleteMarkers") for page in pages for entry in page.get(kind, ())
        ]

    def _explain(self, error: Exception) -> StoreError:
        if _code(error) == "InvalidObjectState":
            return StoreError(self._failure("a pack is in Glacier or another archive", "Restore it first."))
        return (OutOfReach if _code(error) in (None, "NoSuchBucket") else StoreError)(self._failure(error))

    def open_other(self, address: str, endpoint: str | None) -> ColdStore:
        if endpoint == self.endpoint:
            return open_cold_store(address, self._aws)
        return super().open_other(address, endpoint)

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


def _code(error: Exception) -> str | None:
    """None where S3 gave no answer."""
    code: str | None = (getattr(error, "response", None) or {}).get("Error", {}).get("Code")
    return code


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
