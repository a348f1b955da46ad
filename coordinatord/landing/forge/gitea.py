"""Gitea, through its HTTP API, with the credentials that git has for it."""

from __future__ import annotations

import base64
import http.client
import itertools
import json
import os
import re
import urllib.error
import urllib.request
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import anyio.to_thread

from agents_shim.text import redact
from coordinatord.config.target import MergeMethod
from coordinatord.git.commands import Git
from coordinatord.landing.forge.address import Address
from coordinatord.landing.forge.base import (
    CALL_SECONDS,
    Approval,
    ForgeError,
    Head,
    Host,
    Protection,
    RequestState,
    RequestView,
    without_times,
)
from coordinatord.landing.forge.checks import CheckResult, ChecksReport, CheckState, judge

# A warning or an error is no verdict on the commit.
_STATES = {
    "pending": CheckState.PENDING,
    "success": CheckState.PASSED,
    "failure": CheckState.FAILED,
    "skipped": CheckState.SKIPPED,
}
# Gitea Actions reports these as a failure and, in older versions, as a success.
_ENDINGS = {"Has been cancelled": CheckState.BROKEN, "Has been skipped": CheckState.SKIPPED}
_MERGE_METHODS: dict[MergeMethod, str] = {
    "rebase": "allow_rebase",
    "squash": "allow_squash_merge",
    "merge": "allow_merge_commits",
}
_TOKEN_ADVICE = "Start the daemon with a GITEA_TOKEN that may write to the repository"
_JOB_LINK = re.compile(r"/actions/runs/\d+/jobs/\d+\Z")


class Gitea(Host):
    omits_known_commits = True

    def __init__(self, git: Git, address: Address, base: str) -> None:
        self._git, self._address, self._base = git, address, base
        self._authorization: str | None = None

    async def is_there(self) -> bool:
        """Ask without credentials, since it is not known yet what kind of server this is."""
        request = urllib.request.Request(f"{self._address.site}/api/v1/version")
        status, text = await self._send(request)
        return (status == 200 and '"version"' in text) or "allowed to call APIs" in text

    async def _send(self, request: urllib.request.Request) -> tuple[int, str]:
        def send() -> tuple[int, bytes]:
            try:
                with urllib.request.urlopen(request, timeout=CALL_SECONDS) as reply:
                    return reply.status, reply.read()
            except urllib.error.HTTPError as refusal:
                return refusal.code, refusal.read()

        try:
            status, body = await anyio.to_thread.run_sync(send, abandon_on_cancel=True)
        except (OSError, http.client.HTTPException) as error:
            raise ForgeError(f"{self._address.site} cannot be reached: {error}.") from None
        return status, body.decode(errors="replace")

    async def _find_authorization(self) -> str:
        if token := os.environ.get("GITEA_TOKEN"):
            return f"token {token}"
        url, address = urlsplit(self._address.url), self._address
        user, password = unquote(url.username or ""), unquote(url.password or "")
        if not password:
            asked = address.url if url.scheme.startswith("http") else address.site
            found = await self._git.run(
                "credential", "fill", stdin=f"url={asked}\n".encode(), check=False
            )
            fields = dict(line.partition("=")[::2] for line in found.text.split("\n"))
            user, password = fields.get("username", user), fields.get("password", "")
        login = base64.b64encode(f"{user}:{password}".encode()).decode()
        return f"Basic {login}" if user else ""

    async def _call(self, path: str, body: object = None, method: str | None = None) -> str | None:
        """Return the answer's text, or None if there is no such thing."""
        address = self._address
        request = urllib.request.Request(
            f"{address.site}/api/v1/repos/{address.repository}/{path}",
            None if body is None else json.dumps(body).encode(),
            {"Content-Type": "application/json"},
            method=method,
        )
        if self._authorization is None:
            self._authorization = await self._find_authorization()
        if self._authorization:
            request.add_unredirected_header("Authorization", self._authorization)
        status, text = await self._send(request)
        if status < 300:
            return text
        if status == 404 and body is None:
            return None
        self._authorization = None
        advice = _TOKEN_ADVICE if status in (401, 403, 404) else ""
        said = " ".join(redact(text).split())[:300]
        raise ForgeError(f"Gitea answered {path} with status {status}: {said}", advice)

    async def _get(self, path: str, must_exist: bool = True) -> Any:
        text = await self._call(path)
        if text is None and must_exist:
            self._authorization = None
            raise ForgeError(
                f"Gitea does not show {path} of {self._address.repository}.",
                _TOKEN_ADVICE,
            )
        try:
            return json.loads(text or "null")
        except ValueError:
            raise ForgeError(f"Gitea's answer to {path} is not JSON.") from None

    async def checks_on(self, commit: str) -> list[CheckResult]:
        found: dict[str, CheckResult] = {}
        # The server chooses the size of a page, so only one with nothing new is surely the last.
        for page in itertools.count(1):
            answer = await self._get(f"commits/{commit}/status?limit=100&page={page}")
            new = [each for each in answer["statuses"] or () if each["context"] not in found]
            if not new:
                break
            found |= {each["context"]: self._check_result(each) for each in new}
        return list(found.values())

    def _check_result(self, status: Any) -> CheckResult:
        link, description = status["target_url"], status["description"]
        state = _ENDINGS.get(description) or _STATES.get(status["status"], CheckState.BROKEN)
        if link.startswith("/"):
            site = urlsplit(self._address.site)
            link = f"{site.scheme}://{site.netloc}{link}"
        is_job = bool(_JOB_LINK.search(link))
        return CheckResult(status["context"], state, link, description, may_come_late=not is_job)

    async def _branch(self) -> Any:
        return await self._get(f"branches/{quote(self._base)}")

    async def required_checks(self) -> Sequence[str]:
        # Gitea Actions puts the event into a check's name, and ours is a push.
        required = _required_by(await self._branch())
        return [re.sub(r" \(pull_request\)\Z", " (push)", name) for name in required]

    async def protection(self) -> Protection:
        branch, repository = await self._branch(), await self._get("")
        methods = [method for method, field in _MERGE_METHODS.items() if repository[field]]
        return Protection(branch["protected"] and not branch["user_can_push"], methods)

    async def log_of(self, check: CheckResult, commit: str) -> str:
        if not (place := _JOB_LINK.search(check.link)):
            return ""
        runs = await self._get(f"actions/runs?head_sha={commit}", must_exist=False)
        for run in runs["workflow_runs"] if runs else ():
            for job in (await self._get(f"actions/runs/{run['id']}/jobs"))["jobs"]:
                if job["html_url"].endswith(place[0]):
                    log = await self._call(f"actions/jobs/{job['id']}/logs")
                    return without_times(log or "")
        return ""

    async def cancel_runs(self, head: Head) -> None:
        """Gitea's API has no call for this."""

    async def _request(self, head: Head, must_exist: bool = True) -> Any:
        listed = await self._get("pulls?state=all&sort=recentupdate&limit=50")
        found = next((each for each in listed if each["head"]["label"] == head.branch), None)
        return found or await self._get(
            f"pulls/{quote(self._base, safe='')}/{quote(head.branch)}", must_exist
        )

    async def view(self, head: Head) -> RequestView:
        if not (request := await self._request(head, must_exist=False)):
            return RequestView(RequestState.NONE)
        if request["state"] == "closed":
            state = RequestState.MERGED if request["merged"] else RequestState.CLOSED
            return RequestView(state, request["html_url"])
        protection, report = await self._branch(), ChecksReport(CheckState.PASSED)
        approval = await self._approval_of(request, protection["required_approvals"])
        if request["head"]["sha"] != head.commit:
            return RequestView.with_other_commit(request["html_url"], approval)
        if protection["enable_status_check"]:
            checks = await self.checks_on(head.commit)
            report = judge(checks, _required_by(protection), may_skip=True)
        may_merge = report.state is CheckState.PASSED and request["mergeable"]
        return RequestView(RequestState.OPEN, request["html_url"], report, approval, may_merge)

    async def _approval_of(self, request: Any, needed: int) -> Approval:
        if not needed:
            return Approval.NOT_NEEDED
        reviews = await self._get(f"pulls/{request['number']}/reviews?limit=50")
        states = [each["state"] for each in reviews if each["official"] and not each["dismissed"]]
        if states.count("APPROVED") >= needed:
            return Approval.GIVEN
        return Approval.CHANGES_REQUESTED if "REQUEST_CHANGES" in states else Approval.AWAITED

    async def open(self, head: Head, title: str, body: str) -> None:
        await self._call(
            "pulls", {"head": head.branch, "base": self._base, "title": title, "body": body}
        )

    async def merge(self, head: Head, method: str) -> None:
        wish = {"Do": method, "head_commit_id": head.commit}
        await self._call(f"pulls/{(await self._request(head))['number']}/merge", wish)

    async def close(self, head: Head) -> None:
        number = (await self._request(head))["number"]
        await self._call(f"pulls/{number}", {"state": "closed"}, "PATCH")


def _required_by(protection: Any) -> list[str]:
    names = protection["status_check_contexts"] if protection["enable_status_check"] else None
    return names or []
