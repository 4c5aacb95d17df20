"""Fixtures for tests on the real cluster. Under pytest-xdist each worker has a lab of its own."""

import os
from collections.abc import Generator, Iterator

import pytest

from tests.lab import Ansible, Cluster, Unsupported

HAS_SEVERAL_LABS = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")) > 1


def pytest_runtest_setup(item: pytest.Item) -> None:
    if HAS_SEVERAL_LABS and item.get_closest_marker("alone"):
        pytest.skip("needs the machine to itself: run it with LABS=1")


@pytest.fixture(scope="session")
def cluster() -> Iterator[Cluster]:
    """A three-node lab. With LAB_DIR, reset that running lab and leave it running."""
    if directory := os.environ.get("LAB_DIR"):
        if HAS_SEVERAL_LABS:
            pytest.fail("workers cannot share a lab: unset LAB_DIR or leave out -n")
        attached = Cluster.attach(directory)
        attached.reset()
        yield attached
    else:
        with Cluster.launch() as started:
            yield started


@pytest.fixture(scope="module")
def api_only() -> Iterator[Cluster]:
    """An API server with no nodes and no controllers, shared by a test module: objects stay as they are written."""
    with Cluster.launch(nodes=0, controllers=False) as started:
        yield started


@pytest.fixture
def namespace(cluster: Cluster) -> Iterator[str]:
    """A new namespace. The whole cluster is reset after the test."""
    yield cluster.create_namespace()
    cluster.reset()


@pytest.fixture
def ansible(cluster: Cluster, namespace: str) -> Iterator[Ansible]:
    """An Ansible runner. It depends on `namespace` so that its processes are killed before the reset."""
    runner = cluster.create_runner()
    yield runner
    runner.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Skip tests that the provider does not support, and show the playbook output of a failed test."""
    report = yield
    if call.excinfo and call.excinfo.errisinstance(Unsupported):
        report.outcome, report.longrepr = "skipped", (str(item.path), item.location[1], str(call.excinfo.value))
    elif report.failed and (runner := getattr(item, "funcargs", {}).get("ansible")):
        for run in runner.runs:
            report.sections.append((repr(run), "\n".join(f"{seconds:6.1f} {text}" for seconds, text in run.lines)))
    return report
