"""GitHub. Each look at a commit or a pull request is one GraphQL call."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from coordinatord.config.target import MergeMethod
from coordinatord.landing.forge.base import (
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
from coordinatord.landing.forge.gh import Gh

_CHECKS = """statusCheckRollup { contexts(first: 100, after: $after) {
  pageInfo { hasNextPage endCursor }
  nodes {
    ... on StatusContext { context state targetUrl description REQUIRED }
    ... on CheckRun {
      name conclusion detailsUrl title databaseId REQUIRED
      checkSuite { workflowRun { databaseId event workflow { name } } }
    }
  }
} }"""
COMMIT_QUERY = """
query Commit($owner: String!, $name: String!, $oid: GitObjectID!, $after: String) {
  repository(owner: $owner, name: $name) { object(oid: $oid) { ... on Commit {
    checkSuites(first: 100) { nodes {
      conclusion branch { name } workflowRun { databaseId url event workflow { name } }
    } }
    CHECKS
  } } }
}""".replace("CHECKS", _CHECKS.replace("REQUIRED", ""))
BRANCH_QUERY = """
query PullRequestForBranch($owner: String!, $name: String!, $headRefName: String!) {
  repository(owner: $owner, name: $name) {
    pullRequests(headRefName: $headRefName, last: 10) { nodes { number isCrossRepository } }
  }
}"""
MERGE_METHODS_QUERY = """
query MergeMethods($owner: String!, $name: String!) {
  repository(owner: $owner, name: $name) {
    rebaseMergeAllowed squashMergeAllowed mergeCommitAllowed
  }
}"""
_REQUEST = """
query PullRequestByNumber($owner: String!, $name: String!, $pr_number: Int! AFTER) {
  repository(owner: $owner, name: $name) { pullRequest(number: $pr_number) {
    state url headRefOid reviewDecision mergeStateStatus isInMergeQueue
    autoMergeRequest { mergeMethod }
    CHECKS
  } }
}"""
BARE_REQUEST_QUERY = _REQUEST.replace("AFTER", "").replace("CHECKS", "")
REQUEST_QUERY = (
    _REQUEST.replace("AFTER", ", $after: String")
    .replace(
        "CHECKS", f"statusCheckRollup: commits(last: 1) {{ nodes {{ commit {{ {_CHECKS} }} }} }}"
    )
    .replace("REQUIRED", "isRequired(pullRequestNumber: $pr_number)")
)

# Any other ending, such as CANCELLED, STALE or ERROR, says nothing about the commit.
_STATES = {
    None: CheckState.PENDING,
    "PENDING": CheckState.PENDING,
    "EXPECTED": CheckState.MISSING,
    "SUCCESS": CheckState.PASSED,
    "FAILURE": CheckState.FAILED,
    "TIMED_OUT": CheckState.FAILED,
    "SKIPPED": CheckState.SKIPPED,
    "NEUTRAL": CheckState.SKIPPED,
}
_APPROVALS = {
    "REVIEW_REQUIRED": Approval.AWAITED,
    "CHANGES_REQUESTED": Approval.CHANGES_REQUESTED,
    "APPROVED": Approval.GIVEN,
}
_MERGE_METHODS: dict[MergeMethod, str] = {
    "rebase": "rebaseMergeAllowed",
    "squash": "squashMergeAllowed",
    "merge": "mergeCommitAllowed",
}
_RULES_AGAINST_PUSHES = {"pull_request", "required_status_checks", "merge_queue", "update"}
_MERGEABLE = ("CLEAN", "HAS_HOOKS", "UNSTABLE")
_UNREADABLE = "not accessible by"
_TOKEN_ADVICE = "A fine-grained token cannot read checks, so log in with `gh auth login`"


class GitHub(Host):
    def __init__(self, gh: Gh, base: str) -> None:
        self._gh, self._base = gh, base
        self._request_numbers: dict[str, int] = {}

    async def _ask(self, query: str, field: str, **variables: object) -> tuple[Any, list[Any]]:
        """Return a commit or a pull request, with all pages of its checks."""
        checks, after = list[Any](), None
        while True:
            try:
                found = (await self._gh.ask_repository(query, after=after, **variables))[field]
            except ForgeError as error:
                if _UNREADABLE in error.message:
                    raise ForgeError(error.message, _TOKEN_ADVICE, "checks_unreadable") from None
                raise
            rollup = found and found["statusCheckRollup"]
            if field == "pullRequest" and rollup["nodes"]:
                rollup = rollup["nodes"][0]["commit"]["statusCheckRollup"]
            if not (page := rollup and rollup.get("contexts")):
                return found, []
            checks += page["nodes"]
            if not page["pageInfo"]["hasNextPage"]:
                return found, _newest_of_each(checks)
            after = page["pageInfo"]["endCursor"]

    async def _workflows_and_checks(self, commit: str) -> tuple[list[Any], list[Any]]:
        found, checks = await self._ask(COMMIT_QUERY, "object", oid=commit)
        # Every installed app gets a suite, even if it never runs. Only a workflow's suite counts.
        suites = found["checkSuites"]["nodes"] if found else []
        return [suite for suite in suites if suite["workflowRun"]], checks

    async def checks_on(self, commit: str) -> list[CheckResult]:
        workflows, checks = await self._workflows_and_checks(commit)
        results = [_check_result(check) for check in checks]
        for suite in workflows:
            run, state = suite["workflowRun"], _STATES.get(suite["conclusion"], CheckState.BROKEN)
            jobs = [_check_result(check) for check in checks if _run_of(check) == run["databaseId"]]
            # A workflow stands for those of its jobs that are not listed yet, or that never ran.
            is_explained = state in (job.state for job in jobs) and state is not CheckState.SKIPPED
            if run["event"] == "push" and not is_explained and state is not CheckState.PASSED:
                state = CheckState.BROKEN if state is CheckState.SKIPPED else state
                name, ending = run["workflow"]["name"], (suite["conclusion"] or "").lower()
                results.append(CheckResult(name, state, run["url"], ending, may_come_late=False))
        return results

    async def _branch_and_rules(self) -> tuple[Any, list[Any]]:
        base = quote(self._base)
        branch = await self._gh.api(f"repos/{{repository}}/branches/{base}")
        try:
            rules = await self._gh.api(f"repos/{{repository}}/rules/branches/{base}?per_page=100")
        except ForgeError as error:
            # Older servers have no rulesets, and nor have private repositories on the free plan.
            if error.code == "forge_failed" and re.search(r"HTTP 404|Upgrade to", error.message):
                return branch, []
            raise
        return branch, rules

    async def required_checks(self) -> Sequence[str]:
        branch, rules = await self._branch_and_rules()
        names = [
            *branch.get("protection", {}).get("required_status_checks", {}).get("contexts", ())
        ]
        for rule in rules:
            if rule["type"] == "required_status_checks":
                names += [each["context"] for each in rule["parameters"]["required_status_checks"]]
        return names

    async def protection(self) -> Protection:
        branch, rules = await self._branch_and_rules()
        repository = await self._gh.ask_repository(MERGE_METHODS_QUERY)
        methods = [method for method, field in _MERGE_METHODS.items() if repository[field]]
        for rule in rules:
            allowed = rule.get("parameters", {}).get("allowed_merge_methods", methods)
            methods = [method for method in methods if method in allowed]
        kinds = {rule["type"] for rule in rules}
        if "required_signatures" in kinds:  # GitHub cannot sign what it rebases.
            methods = [method for method in methods if method != "rebase"]
        # A ruleset that only forbids deletion and force pushes also makes a branch "protected".
        is_classic = branch.get("protection", {}).get("enabled", branch["protected"] and not rules)
        return Protection(bool(is_classic or kinds & _RULES_AGAINST_PUSHES), methods)

    async def log_of(self, check: CheckResult, commit: str) -> str:
        if not check.job:
            return ""
        log = await self._gh.api_text(f"repos/{{repository}}/actions/jobs/{check.job}/logs")
        # The log goes on with the job's clean-up, long after the step that failed.
        return without_times(log).partition("Post job cleanup.")[0]

    async def cancel_runs(self, head: Head) -> None:
        for suite in (await self._workflows_and_checks(head.commit))[0]:
            if not suite["conclusion"] and (suite["branch"] or {}).get("name") == head.branch:
                path = f"repos/{{repository}}/actions/runs/{suite['workflowRun']['databaseId']}"
                await self._gh.api_text(f"{path}/cancel", "--method", "POST")

    async def _number_of(self, head: Head) -> int | None:
        if head.branch not in self._request_numbers:
            found = await self._gh.ask_repository(BRANCH_QUERY, headRefName=head.branch)
            for request in found["pullRequests"]["nodes"]:
                if not request["isCrossRepository"]:
                    self._request_numbers[head.branch] = request["number"]
        return self._request_numbers.get(head.branch)

    async def view(self, head: Head) -> RequestView:
        if not (number := await self._number_of(head)):
            return RequestView(RequestState.NONE)
        try:
            request, checks = await self._ask(REQUEST_QUERY, "pullRequest", pr_number=number)
            report = _request_report(checks)
        except ForgeError as error:
            if error.code != "checks_unreadable":
                raise
            bare = await self._gh.ask_repository(BARE_REQUEST_QUERY, pr_number=number)
            request = bare["pullRequest"]
            report = ChecksReport(CheckState.UNKNOWN, output=f"{_TOKEN_ADVICE}.")
        state = RequestState(request["state"].lower())
        approval = _APPROVALS.get(request["reviewDecision"], Approval.NOT_NEEDED)
        if state is RequestState.OPEN and request["headRefOid"] != head.commit:
            return RequestView.with_other_commit(request["url"], approval)
        status = request["mergeStateStatus"]
        # If only some other rule is left, an attempt to merge makes GitHub name that rule.
        is_due = report.state is CheckState.PASSED and status == "BLOCKED"
        is_merging = bool(request["isInMergeQueue"] or request["autoMergeRequest"])
        return RequestView(
            state, request["url"], report, approval, status in _MERGEABLE or is_due, is_merging
        )

    async def open(self, head: Head, title: str, body: str) -> None:
        where = ("--base", self._base, "--head", head.branch)
        await self._gh.run("pr", "create", *where, f"--title={title}", "-F", "-", stdin=body)

    async def merge(self, head: Head, method: str) -> None:
        number = str(await self._number_of(head))
        await self._gh.run("pr", "merge", number, f"--{method}", "--match-head-commit", head.commit)

    async def close(self, head: Head) -> None:
        await self._gh.run("pr", "close", str(await self._number_of(head)))


def _run_of(check: Any) -> int | None:
    run = (check.get("checkSuite") or {}).get("workflowRun")
    return int(run["databaseId"]) if run else None


def _newest_of_each(checks: Sequence[Any]) -> list[Any]:
    """GitHub also lists the runs of a job that a later run has replaced."""

    def job(check: Any) -> object:
        run = (check.get("checkSuite") or {}).get("workflowRun")
        workflow = run and (run["workflow"]["name"], run["event"])
        return check.get("name"), check.get("context"), workflow

    oldest_first = sorted(checks, key=lambda check: check.get("databaseId") or 0)
    return list({job(check): check for check in oldest_first}.values())


def _check_result(check: Any) -> CheckResult:
    """Read a job of GitHub Actions, a check of some app, or a commit status."""
    ending, is_job = check.get("conclusion") or check.get("state"), bool(_run_of(check))
    return CheckResult(
        check.get("name") or check["context"],
        _STATES.get(ending, CheckState.BROKEN),
        check.get("detailsUrl") or check.get("targetUrl") or "",
        check.get("title") or check.get("description") or "",
        check["databaseId"] if is_job else None,
        may_come_late=not is_job,
    )


def _request_report(checks: Sequence[Any]) -> ChecksReport:
    results = [_check_result(check) for check in checks]
    if required := [_check_result(check).name for check in checks if check["isRequired"]]:
        return judge(results, required, may_skip=True)
    pending = [each for each in results if each.state is CheckState.PENDING]
    return ChecksReport(CheckState.PENDING if pending else CheckState.MISSING, pending)
