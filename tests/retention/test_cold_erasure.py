"""`forget` leaves no version of a pack that held the page, or else doesn't say that it has erased it."""

import shutil
from contextlib import closing

import pytest

from scrapy_history.errors import StoreError
from scrapy_history.store.bodies import BodyStore, open_cold_store
from tests.support.bodies import capture, create, fill, marker, outcomes, read_files
from tests.support.s3 import refuse

GONE = capture(1, 2)


@pytest.fixture
def db(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with closing(create(str(tmp_path / "store"))) as db:
        yield db


@pytest.fixture
def cold(s3):
    return open_cold_store(s3.url, s3.settings)


def packed(db, cold):
    store = BodyStore(db, cold)
    fill(store)
    store.move_to_cold(9)
    return store


def write_again(s3, name):
    data = s3.client.get_object(Bucket=s3.name, Key=name)["Body"].read()
    s3.client.put_object(Bucket=s3.name, Key=name, Body=data)
    return data


def names_a_version(params):
    return "VersionId" in params


@pytest.mark.parametrize("may_list", [True, False])
@pytest.mark.parametrize(
    "story", ["Enabled", "Enabled Suspended", "Enabled write hide write", "Enabled write Suspended write"]
)
def test_every_version_goes_whatever_became_of_the_bucket(db, s3, cold, story, may_list):
    store = packed(db, cold)
    (name,) = s3.names()
    data = write_again(s3, name)
    for step in story.split():
        if step == "write":
            s3.client.put_object(Bucket=s3.name, Key=name, Body=data)
        elif step == "hide":
            s3.client.delete_object(Bucket=s3.name, Key=name)
        else:
            s3.set_versioning(step)
    if not may_list:
        refuse(cold, "ListObjectVersions")
    assert store.forget([GONE.sha256]).remains == ()
    assert name not in dict(s3.versions())
    assert outcomes(store, [GONE, capture(1, 1)]) == ["forgotten", "ok"]


def test_versions_are_listed_to_the_last_page(s3, cold):
    s3.set_versioning("Enabled")
    for name in ["a.pack"] * 5 + ["a.pack.other"]:
        cold.write(name, b"data")
        s3.client.delete_object(Bucket=s3.name, Key=name)
    cold._client.meta.events.register(
        "provide-client-params.s3.ListObjectVersions", lambda params, **_: params.update(MaxKeys=2)
    )
    assert cold.delete("a.pack")
    assert [name for name, _ in s3.versions()] == ["a.pack.other"]


def test_a_bucket_without_versions_needs_no_rights_to_them(db, s3, cold):
    store = packed(db, cold)
    (name,) = s3.names()
    refuse(cold, "ListObjectVersions")
    refuse(cold, "DeleteObject", names_a_version)
    store.forget([GONE.sha256])
    assert name not in dict(s3.versions())


@pytest.mark.parametrize("status", [403, 204], ids=["refused", "ignored"])
def test_a_version_that_stays_fails_it_until_it_can_go(db, s3, cold, status):
    store = packed(db, cold)
    (name,) = s3.names()
    s3.set_versioning("Enabled")
    allow = refuse(cold, "DeleteObject", names_a_version, status)
    for _ in range(2):
        with pytest.raises(StoreError, match=r"may still hold.*DeleteObjectVersion.*`forget` again"):
            store.forget([GONE.sha256])
    allow()
    store.forget([])
    assert name not in dict(s3.versions())


def test_a_pack_under_legal_hold_fails_it_also_after_a_move(db, s3, tmp_path):
    s3.client.delete_bucket(Bucket=s3.name)
    s3.client.create_bucket(Bucket=s3.name, ObjectLockEnabledForBucket=True)
    cold = open_cold_store(s3.url, s3.settings)
    packed(db, cold)
    (name,) = s3.names()
    s3.client.copy_object(Bucket=s3.name, Key=f"new/{name}", CopySource=f"{s3.name}/{name}")
    s3.client.put_object_legal_hold(Bucket=s3.name, Key=name, LegalHold={"Status": "ON"})
    store = BodyStore(db, open_cold_store(f"{s3.url}/new", s3.settings))
    with pytest.raises(StoreError, match="legal hold"):
        store.forget([GONE.sha256])
    s3.client.put_object_legal_hold(Bucket=s3.name, Key=name, LegalHold={"Status": "OFF"})
    store.forget([])
    assert not [key for key, _ in s3.versions() if key.endswith(name)]


def test_packs_that_a_plain_delete_only_hid_are_named(db, s3, cold):
    store = packed(db, cold)
    cold.write("earlier.pack", b"data")
    s3.set_versioning("Enabled")
    s3.client.delete_object(Bucket=s3.name, Key="earlier.pack")
    (sentence,) = store.forget([GONE.sha256]).remains
    assert "old versions of 1 deleted packs, such as earlier.pack" in sentence


def test_a_copied_cold_store_loses_the_page_in_both_places(db, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    packed(db, open_cold_store(str(old), {}))
    shutil.copytree(old, new)
    assert BodyStore(db, open_cold_store(str(new), {})).forget([GONE.sha256]).remains == ()
    assert marker(1, 2)[8:40] not in read_files(old) + read_files(new)


def test_a_place_that_could_not_be_looked_at_is_named(db, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    packed(db, open_cold_store(str(old), {}))
    old.rename(new)
    (sentence,) = BodyStore(db, open_cold_store(str(new), {})).forget([GONE.sha256]).remains
    assert f"{old} couldn't be reached" in sentence
