"""Watches the process that runs the tests, and fails each test that has a finding."""

import warnings
from collections import Counter
from collections.abc import Generator
from typing import Any

import pytest

import truegemm
from pytest_truegemm import ALLOW_NAN
from truegemm._findings import Collector, Finding, account_of
from truegemm._runtime import native

_COUNTS = ("calls", "checked", "suppressed")
Hook = Generator[None, None, None]


def _warn(heading: str, found: list[Finding]) -> None:
    if found:
        warnings.warn(f"truegemm: {heading}\n{account_of(found)}", RuntimeWarning, stacklevel=1)


class Checker:
    def __init__(self) -> None:
        native.set_printing(False)
        truegemm.watch()
        self._collector = Collector()
        self._of_workers: Counter[str] = Counter()

    def _take(self) -> list[Finding]:
        """Returns the findings since the last time. Later ones are not folded into them."""
        found = self._collector.take()
        native.end_episode()
        found += self._collector.take()
        native.forget_incidents()
        return found

    def _judge(self, item: pytest.Item, phase: str) -> Hook:
        __tracebackhide__ = True
        try:
            yield
        except BaseException:
            # The test's own failure is the one that is reported, with its likely cause beside it.
            if found := self._take():
                item.add_report_section(phase, "truegemm", account_of(found))
            raise
        found = self._take()
        undecided = {finding.incident for finding in found if finding.may_recover}
        _warn(
            "the test ended before a loss scaler could have recovered from this",
            [finding for finding in found if finding.incident in undecided],
        )
        if found := [finding for finding in found if finding.incident not in undecided]:
            lines = [f"truegemm: {account_of(found)}"]
            if all(finding.kind in ("nan", "inf") for finding in found):
                lines.append(f"If the test does this on purpose, add @pytest.mark.{ALLOW_NAN}")
            pytest.fail("\n".join(lines), pytrace=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Hook:
        """What the fixtures find is left for the next phase, so that the test still runs."""
        _warn("this was found outside any test", self._take())
        native.allow_non_finite(item.get_closest_marker(ALLOW_NAN) is not None)
        yield

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Hook:
        yield from self._judge(item, "call")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Hook:
        try:
            yield from self._judge(item, "teardown")
        finally:
            native.allow_non_finite(False)

    def pytest_collection_finish(self) -> None:
        _warn("this was found while the tests were collected", self._take())

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if (output := getattr(session.config, "workeroutput", None)) is not None:
            output["truegemm"] = {name: native.get_count(name) for name in _COUNTS}

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """xdist calls this when a worker has ended. One that crashed has no output."""
        self._of_workers.update(getattr(node, "workeroutput", {}).get("truegemm", {}))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        calls, checked, suppressed = (
            native.get_count(name) + self._of_workers[name] for name in _COUNTS
        )
        line = f"truegemm: {checked} of {calls} calls checked"
        if calls == 0:
            line = "truegemm: saw no matrix multiply, so nothing was checked"
        if suppressed:
            line += f"; findings that were allowed or suppressed: {suppressed}"
        terminalreporter.write_line(line, yellow=checked == 0)
