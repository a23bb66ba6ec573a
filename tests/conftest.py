import shutil
import signal
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from example_project.shop import Shop as ExampleShop
from tests.support.example import install_example
from tests.support.project import Project
from tests.support.s3 import Bucket
from tests.support.servers import Apache, Nginx, Postgres, Redis, missing
from tests.support.shop import Shop
from tests.support.site import Site

# A shell's background job ignores Ctrl-C, and so would every process that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def make_site(cleanup):
    return lambda: cleanup.enter_context(closing(Site()))


@pytest.fixture
def site(make_site):
    return make_site()


@pytest.fixture
def make_project(tmp_path, cleanup):
    return lambda name: cleanup.enter_context(closing(Project(tmp_path / name)))


@pytest.fixture
def project(make_project, request):
    """Its store is the default one, or `store_address` in a test that uses that fixture too."""
    uses_address = "store_address" in request.fixturenames
    address = request.getfixturevalue("store_address") if uses_address else None
    project = make_project("project")
    if address:
        project.store = address
    yield project
    project.close()


@pytest.fixture
def shop(site, project):
    shop = Shop(site)
    shop.install(project)
    return shop


@pytest.fixture
def example_shop(project):
    with ExampleShop() as shop:
        install_example(project, shop)
        yield shop


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    url = postgres.create_database()
    yield url
    postgres.drop_database(url)


@pytest.fixture
def private_postgres():
    """A server that the test may stop(), start() and restart(). Its url() is an empty database."""
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def store_address(request, tmp_path):
    return str(tmp_path / "store") if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture
def redis_url():
    with Redis() as server:
        yield server.url()


@pytest.fixture(scope="session")
def s3_endpoint():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def s3(s3_endpoint):
    return Bucket(s3_endpoint)


@pytest.fixture
def public_dir():
    """Unlike tmp_path, a directory that a server which runs as another user can read."""
    path = Path(tempfile.mkdtemp(prefix="scrapy-history-"))
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)


@pytest.fixture
def nginx(cleanup):
    return lambda directory: cleanup.enter_context(Nginx(directory))


@pytest.fixture
def apache(cleanup):
    return lambda directory: cleanup.enter_context(Apache(directory))


@pytest.fixture(scope="session")
def python_docs():
    path = Path("/usr/share/doc/python3.11/html")
    return path if (path / "index.html").exists() else missing("Debian's python3.11-doc")


@pytest.fixture(scope="session")
def shared_data():
    path = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not path.is_dir():
        pytest.skip(f"the real data, which is not part of the repository, is not at {path}")
    return path
