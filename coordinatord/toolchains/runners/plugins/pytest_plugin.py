"""Reports pytest's results and, in a probe, runs only the wanted tests.

The user's own Python runs this, so it needs nothing that Python 3.8 lacks.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
from collections.abc import Generator
from typing import Any

import pytest

FOLDER_VARIABLE = "COORDINATORD_WATCH"
DESELECTED = "coordinatord_deselected"
NO_TESTS_COLLECTED = 5
MAJOR_VERSION = int(re.sub(r"\D.*", "", pytest.__version__) or 0)


class Reporter:
    """Appends each result to the events file. Under xdist, only the main process has one."""

    def __init__(self, folder: str, config: Any) -> None:
        with open(os.path.join(folder, "settings.json"), encoding="utf-8") as file:
            settings = json.load(file)
        self.checkout: str = settings["checkout"]
        self.only: set[str] | None = None if settings["only"] is None else set(settings["only"])
        self.config = config
        self.root = os.path.realpath(str(getattr(config, "rootpath", None) or config.rootdir))
        self.events = os.open(os.path.join(folder, "events"), os.O_WRONLY | os.O_APPEND)
        self.outcomes: dict[str, str] = {}
        # Tests may replace these functions, and are reported while the replacement is in force.
        self._write, self._encode = os.write, json.JSONEncoder(ensure_ascii=False).encode

    def write(self, event: dict[str, Any]) -> None:
        with contextlib.suppress(OSError):
            self._write(self.events, (self._encode(event) + "\n").encode("utf-8", "replace"))

    def record(self, test_id: str, outcome: str, message: str = "") -> None:
        file = test_id.partition("::")[0]
        self.write({"id": test_id, "outcome": outcome, "message": message, "file": file})

    def relative(self, path: object) -> str:
        return os.path.relpath(os.path.realpath(str(path)), self.checkout)

    def test_id(self, node_id: str) -> str:
        if getattr(self.config.option, "dist", None) == "loadgroup":
            node_id = re.sub(r"@[^\]/:]*\Z", "", node_id)
        path, separator, name = node_id.partition("::")
        full_path = f"{self.root}/{path}".rstrip("/")
        if full_path.startswith(self.checkout + "/"):
            path = full_path[len(self.checkout) + 1 :]
        # A parameter may hold a path into the checkout.
        return (path or ".") + separator + name.replace(self.checkout, ".")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            self.record(self.test_id(report.nodeid), "failed", describe(report))
        elif report.when == "teardown":
            if report.nodeid in self.outcomes:
                self.record(self.test_id(report.nodeid), self.outcomes.pop(report.nodeid))
        elif report.skipped or (report.passed and report.when == "call"):
            self.outcomes[report.nodeid] = report.outcome

    def pytest_collection_finish(self, session: Any) -> None:
        self.write({"planned": len(session.items)})

    def record_deselected(self, node_ids: list[str]) -> None:
        if node_ids:
            self.write({"deselected": [self.test_id(node_id) for node_id in node_ids]})

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self.record_deselected(getattr(node, "workeroutput", {}).get(DESELECTED, []))

    def pytest_collectreport(self, report: Any) -> None:
        test_id = self.test_id(report.nodeid)
        if report.failed:
            self.record(test_id, "failed", describe(report))
        elif report.skipped or test_id in (self.only or ()):
            self.record(test_id, report.outcome)


class Deselection:
    """Notices the tests that an option or a hook leaves out. Under xdist, each worker has one."""

    def __init__(self, reporter: Reporter | None) -> None:
        self.reporter = reporter

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: Any, items: list[Any]
    ) -> Generator[None, Any, None]:
        collected = list(items)
        yield
        kept = {id(item) for item in items}
        left_out = [item.nodeid for item in collected if id(item) not in kept]
        if self.reporter:
            self.reporter.record_deselected(left_out)
        elif hasattr(config, "workeroutput"):
            config.workeroutput[DESELECTED] = left_out


def describe(report: Any) -> str:
    """Return the assertion, and then the end of the traceback."""
    text = str(report.longrepr)
    crash = getattr(getattr(report.longrepr, "reprcrash", None), "message", "")
    errors = re.findall(r"(?m)^E +(\S.*)", text) or [""]
    named = [line for line in errors if re.match(r"[\w.]+(Error|Exception)\b", line)]
    headline = crash or (named[-1] if named else errors[0])
    return f"{headline[:1000]}\n{text[-2500:]}"


class Probe:
    """Collects only the files of the wanted tests, and runs only those tests."""

    def __init__(self, reporter: Reporter, only: set[str]) -> None:
        self.reporter, self.only = reporter, only
        self.paths = {"."}
        for test_id in only:
            parts = test_id.partition("::")[0].split("/")
            self.paths.update("/".join(parts[: end + 1]) for end in range(len(parts)))

    def is_unwanted(self, path: Any) -> bool:
        # The first form keeps symbolic links, as ids do.
        forms = (os.path.relpath(str(path), self.reporter.checkout), self.reporter.relative(path))
        return self.paths.isdisjoint(forms) and os.path.basename(str(path)) != "__init__.py"

    def loaded_files(self) -> list[str]:
        """Return the checkout's files that were imported. Few others can make these tests fail."""
        top = self.reporter.checkout + "/"
        # Asking a lazy module for an attribute in the ordinary way would import it.
        modules = [each for each in list(sys.modules.values()) if type(each) is type(sys)]
        paths = (str(vars(module).get("__file__")) for module in modules)
        return [path[len(top) :] for path in paths if path.startswith(top)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: Any) -> None:
        config.option.maxfail = 0
        config.option.continue_on_collection_errors = True
        if hasattr(config.option, "numprocesses"):
            config.option.numprocesses, config.option.dist, config.option.tx = 0, "no", []

    def pytest_plugin_registered(self, plugin: object) -> None:
        if isinstance(plugin, type(sys)) and getattr(plugin, "__file__", None):
            conftest = self.reporter.relative(plugin.__file__)
            if conftest in self.only:
                self.reporter.record(conftest, "passed")

    if MAJOR_VERSION >= 7:

        def pytest_ignore_collect(self, collection_path: Any) -> bool | None:
            return self.is_unwanted(collection_path) or None

    else:

        def pytest_ignore_collect(self, path: Any) -> bool | None:  # type: ignore[misc]
            return self.is_unwanted(path) or None

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> Any:
        """Do not import an unwanted file that the command names. pytest never ignores those."""
        from _pytest.reports import CollectReport

        # pytest stops if it cannot find a test that the command names.
        names_tests = any("::" in str(argument) for argument in collector.config.args)
        if isinstance(collector, pytest.File) and not names_tests:
            path = getattr(collector, "path", None) or getattr(collector, "fspath", "")
            if self.is_unwanted(path):
                return CollectReport(collector.nodeid, "passed", None, [])
        return None

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        items[:] = [item for item in items if self.reporter.test_id(item.nodeid) in self.only]

    def pytest_sessionfinish(self, session: Any) -> None:
        self.reporter.write({"loaded": self.loaded_files()})
        if session.exitstatus == NO_TESTS_COLLECTED:
            session.exitstatus = 0


def start(config: Any) -> Reporter | None:
    """Watch this run, unless a test of another run has started it."""
    folder = os.environ.get(FOLDER_VARIABLE)
    if not folder or MAJOR_VERSION < 5:
        return None
    try:
        reporter = Reporter(folder, config)
    except (OSError, ValueError):
        return None

    def finish() -> None:
        os.environ[FOLDER_VARIABLE] = folder
        with contextlib.suppress(OSError):
            os.close(reporter.events)

    del os.environ[FOLDER_VARIABLE]
    config.add_cleanup(finish)
    reporter.write({})
    config.pluginmanager.register(reporter)
    if reporter.only is not None:
        config.pluginmanager.register(Probe(reporter, reporter.only))
        # pytest-cov starts only if it has something to measure.
        config.known_args_namespace.cov_source = []
    return reporter


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(early_config: Any) -> Generator[None, Any, None]:
    # pytest prints this list in its header, which must look as it does without us.
    listed = getattr(early_config.pluginmanager, "_plugin_distinfo", [])
    loader = sys.modules.get("coordinatord_pytest")
    listed[:] = [entry for entry in listed if entry[0] is not loader]
    reporter = start(early_config)
    if (reporter and reporter.only is None) or "PYTEST_XDIST_WORKER" in os.environ:
        early_config.pluginmanager.register(Deselection(reporter))
    outcome = yield
    error = outcome.excinfo[1] if outcome.excinfo else None
    if reporter and error and type(error).__name__ == "ConftestImportFailure":
        cause = error.__cause__ or error.__context__
        reporter.record(reporter.relative(error.path), "failed", f"{type(cause).__name__}: {cause}")
