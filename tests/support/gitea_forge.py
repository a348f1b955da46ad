"""The four [target.forge] commands for Gitea: gitea_forge.py API_URL_OF_REPOSITORY ACTION."""

import json
import os
import sys
import urllib.request


def call(url, body=None, method=None, authorization=None):
    headers = {"Content-Type": "application/json"}
    headers["Authorization"] = authorization or f"token {os.environ['GITEA_TOKEN']}"
    data = None if body is None else json.dumps(body).encode()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(
        urllib.request.Request(url, data, headers, method=method), timeout=60
    ) as reply:
        return json.loads(reply.read() or "null")


def main(api, action):
    names = ("BRANCH", "BASE", "COMMIT", "METHOD", "TITLE")
    branch, base, commit, method, title = (os.environ[f"COORDINATORD_{name}"] for name in names)
    pulls = call(f"{api}/pulls?state=all&sort=recentupdate")
    pull = next((each for each in pulls if each["head"]["label"] == branch), None)
    if action == "open":
        call(
            f"{api}/pulls", {"head": branch, "base": base, "title": title, "body": sys.stdin.read()}
        )
    elif action == "merge":
        wish = {"Do": method, "head_commit_id": commit, "merge_when_checks_succeed": True}
        call(f"{api}/pulls/{pull['number']}/merge", wish)
    elif action == "close":
        call(f"{api}/pulls/{pull['number']}", {"state": "closed"}, "PATCH")
    elif not pull:
        print("none")
    elif pull["state"] == "closed":
        print("merged" if pull["merged"] else "closed", pull["html_url"])
    else:
        checks = call(f"{api}/commits/{commit}/status")["statuses"] or []
        failed = [each["description"] for each in checks if each["status"] in ("failure", "error")]
        print("failed" if failed else "open", pull["html_url"], *(f"\n{each}" for each in failed))


if __name__ == "__main__":
    main(*sys.argv[1:])
