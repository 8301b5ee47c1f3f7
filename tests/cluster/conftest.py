import fsspec
import pytest
from cluster.storage import Storage

from benchmarks import loopback, object_store


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    if not loopback.is_isolated():
        pytest.exit("these tests start servers, so they run only under `make test-cluster`", 2)


@pytest.fixture
def s3(tmp_path, monkeypatch):
    """A bucket, which serves the files that are in `.folder` when they are first asked for."""
    (folder := tmp_path / "served/bucket").mkdir(parents=True)
    with object_store.serve("s3", folder.parent) as port, object_store.Relay(port) as relay:
        monkeypatch.setitem(fsspec.config.conf, "s3", object_store.s3_options(relay.port))
        yield Storage(folder, "s3://bucket", relay)


@pytest.fixture
def http(tmp_path):
    (folder := tmp_path / "served/site").mkdir(parents=True)
    with object_store.serve("http", folder) as port, object_store.Relay(port) as relay:
        yield Storage(folder, f"http://127.0.0.1:{relay.port}", relay)


@pytest.fixture(params=["s3", "http"])
def storage(request):
    return request.getfixturevalue(request.param)
