"""A stand-in for GitHub's API on a Unix socket, for the real gh to talk to.

Its CI has one job, `test`, which fails on a file named ugly and runs on every pushed branch.
"""

import json
import re
import socketserver
import tempfile
import threading
from http.server import BaseHTTPRequestHandler

from support.lab import write

HOST = "github.invalid"
FAILED_LOG = (
    """\
2026-01-01T00:00:00.0000000Z Run make test
2026-01-01T00:00:01.0000000Z ugly:1: error: too ugly
2026-01-01T00:00:02.0000000Z Post job cleanup.
"""
    + "2026-01-01T00:00:03.0000000Z tidying up\n" * 300
)


class Refused(Exception):
    """Carries an HTTP status and a message."""


class GitHubApi:
    def __init__(self, lab):
        self.lab, self.calls, self.requests, self.cancelled = lab, [], [], []
        self.required, self.review, self.refusal = [], None, None
        self.has_merge_queue = self.hides_checks = self.is_running = False
        self.rules = []
        self.endings = []
        """How the next commits' jobs end, whatever their files."""
        self._jobs, self._lock = {}, threading.Lock()
        self._folder = tempfile.TemporaryDirectory()
        address = f"{self._folder.name}/api"
        self._server = socketserver.ThreadingUnixStreamServer(address, self._handler())
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        # This ssh serves the lab's remote, and knows one alias.
        ssh = (
            f'#!/bin/sh\ntest "$*" = "-G -- work" && {{ echo hostname {HOST}; exit; }}\n'
            'test "$1" = -G && exit 1\n'
            f'for last; do :; done\nexec "${{last%% *}}" "{lab.remote}"\n'
        )
        write(lab.root, {"bin/ssh": ssh})
        write(lab.home, {".config/gh/config.yml": f"http_unix_socket: {address}\n"})
        lab.env |= {"GH_HOST": HOST, "GH_ENTERPRISE_TOKEN": "dummy-token", "GH_TELEMETRY": "0"}
        lab.env |= {"GH_NO_UPDATE_NOTIFIER": "1", "DO_NOT_TRACK": "1", "GIT_SSH_VARIANT": "simple"}
        lab.env |= {"PATH": f"{lab.root}/bin:{lab.env['PATH']}", "GIT_ALLOW_PROTOCOL": "file:ssh"}
        lab.git("remote", "set-url", "origin", "git@work:team/site.git")
        lab.git("remote", "add", "upstream", f"https://{HOST}/others/site.git")

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        self._folder.cleanup()

    def _handler(api):
        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                body = self.rfile.read(int(self.headers["Content-Length"] or 0))
                try:
                    with api._lock:
                        status, reply = 200, api._route(self.headers["Host"], self.path, body)
                except Refused as refusal:
                    status, message = refusal.args
                    reply = {"message": message, "errors": [{"message": message}]}
                data = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
                self.send_response(status)
                kind = "text/plain" if isinstance(reply, str) else "application/json"
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            do_GET = do_POST = answer

            def log_message(self, *_):
                pass

        return Handler

    def _git(self, *words):
        return self.lab.run("git", *words, cwd=self.lab.remote).stdout.strip()

    def _route(self, host, path, body):
        self.calls.append(path)
        if self.refusal or host != HOST:
            raise Refused(*self.refusal or (404, f"no host {host}"))
        if path.endswith("/graphql"):
            asked = json.loads(body)
            return {"data": self._graphql(asked["query"], asked.get("variables") or {})}
        match path.partition("?")[0].removeprefix("/api/v3/repos/team/site/").split("/"):
            case ["branches", "main"]:
                classic = {"enabled": False, "required_status_checks": {"contexts": []}}
                return {"protected": True, "protection": classic}
            case ["rules", "branches", "main"]:
                checks = {"required_status_checks": [{"context": name} for name in self.required]}
                return self.rules or [{"type": "required_status_checks", "parameters": checks}]
            case ["actions", "jobs", _, "logs"]:
                return FAILED_LOG
            case ["actions", "runs", run, "cancel"]:
                self.cancelled.append(list(self._jobs)[int(run) - 1])
                return {}
        raise Refused(404, "Not Found")

    def _job(self, commit):
        """Return the job on a commit, or None if no workflow ran on it."""
        if "[skip ci]" in self._git("log", "-1", "--format=%B", commit):
            return None
        if commit not in self._jobs:
            ending = "FAILURE" if self._git("ls-tree", commit, "ugly") else "SUCCESS"
            self._jobs[commit] = self.endings.pop(0) if self.endings else ending
        number = list(self._jobs).index(commit) + 1
        return {
            "name": "test",
            "conclusion": None if self.is_running else self._jobs[commit],
            "detailsUrl": f"https://{HOST}/jobs/{number}",
            "databaseId": number,
            "isRequired": True,
            "checkSuite": {
                "workflowRun": {"databaseId": number, "event": "push", "workflow": {"name": "CI"}}
            },
        }

    def _commit(self, commit):
        if not (job := self._job(commit)):
            return {"statusCheckRollup": None, "checkSuites": {"nodes": []}}
        branch = self._git("branch", "--format=%(refname:short)", "--points-at", commit)
        run = {"databaseId": job["databaseId"], "url": job["detailsUrl"], "event": "push"}
        suite = {"conclusion": job["conclusion"], "branch": {"name": branch}}
        idle_app = {"conclusion": None, "branch": None, "workflowRun": None}
        suites = [suite | {"workflowRun": run | {"workflow": {"name": "CI"}}}, idle_app]
        replaced = job | {"databaseId": 0, "conclusion": "CANCELLED"}
        page = {"nodes": [job, replaced], "pageInfo": {"hasNextPage": False}}
        return {"statusCheckRollup": {"contexts": page}, "checkSuites": {"nodes": suites}}

    def _request(self, number, query=""):
        request = self.requests[int(number) - 1]
        if request["state"] == "OPEN":
            request["headRefOid"] = self._git("rev-parse", request["headRefName"])
        commit = request["headRefOid"]
        is_green = (self._job(commit) or {}).get("conclusion") == "SUCCESS"
        is_clean = is_green and self.review in (None, "APPROVED")
        node = request | {
            "mergeStateStatus": "CLEAN" if is_clean else "BLOCKED",
            "reviewDecision": self.review,
            "isInMergeQueue": False,
            "isMergeQueueEnabled": self.has_merge_queue,
            "isCrossRepository": False,
            "autoMergeRequest": None,
            "baseRefName": "main",
            "commits": {"nodes": [{"commit": {"oid": commit}}]},
        }
        if "statusCheckRollup" in query:
            if self.hides_checks:
                raise Refused(200, "Resource not accessible by personal access token")
            node["statusCheckRollup"] = {"nodes": [{"commit": self._commit(commit)}]}
        return node

    def merge(self, number, method="MERGE"):
        request = self._request(number)
        commit, main = request["headRefOid"], self._git("rev-parse", "main")
        if method == "REBASE" and self._git("rev-list", "--merges", f"main..{commit}"):
            raise Refused(200, "This branch can't be rebased")
        tree = self._git("merge-tree", "--write-tree", main, commit)
        parents = ["-p", main, *(["-p", commit] if method == "MERGE" else [])]
        self._git(
            "update-ref", "refs/heads/main", self._git("commit-tree", tree, *parents, "-m", method)
        )
        self.requests[int(number) - 1]["state"] = "MERGED"

    def _graphql(self, query, given):
        name, wish = re.search(r"(?:query|mutation) (\w+)", query)[1], given.get("input", {})
        if aliases := re.findall(r"(\w+): __type", query):
            return {alias: {"fields": [{"name": "isInMergeQueue"}]} for alias in aliases}
        if "repository(" in query and given["owner"] != "team":
            raise Refused(200, "Could not resolve to a Repository")
        match name:
            case "Commit":
                return {"repository": {"object": self._commit(given["oid"])}}
            case "MergeMethods":
                return {"repository": dict.fromkeys(re.findall(r"\w+Allowed", query), True)}
            case "RepositoryInfo":
                about = {"id": "R", "name": "site", "owner": {"login": "team"}}
                return {"repository": about | {"defaultBranchRef": {"name": "main"}}}
            case "PullRequestForBranch":
                mine = [r for r in self.requests if r["headRefName"] == given["headRefName"]]
                nodes = [self._request(each["number"]) for each in mine]
                return {"repository": {"pullRequests": {"nodes": nodes}}}
            case "PullRequestByNumber":
                return {"repository": {"pullRequest": self._request(given["pr_number"], query)}}
            case "PullRequestCreate":
                number = len(self.requests) + 1
                request = {"id": str(number), "url": f"https://{HOST}/team/site/pull/{number}"}
                self.requests.append(request | wish | {"number": number, "state": "OPEN"})
                return {"createPullRequest": {"pullRequest": request}}
            case "PullRequestClose":
                self._request(wish["pullRequestId"])
                self.requests[int(wish["pullRequestId"]) - 1]["state"] = "CLOSED"
            case "PullRequestMerge":
                self.merge(wish["pullRequestId"], wish["mergeMethod"])
            case "PullRequestAutoMerge":
                pass  # The merge queue takes the request, and throws it out again.
            case _:
                raise Refused(200, f"the stand-in does not know {name}")
        return {}
