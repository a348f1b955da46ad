import pytest

from agents_shim.protocol import Error
from coordinatord.guard.rules import Guard

from support.lab import Lab, write

# R is the operator's checkout, O another task's worktree, W this one's, S a scratch repository.
REFUSED = {
    "push": [
        "git push",
        "git push origin HEAD:main --no-verify",
        "git add -A && git commit -m x && git push -u origin HEAD 2>&1 | tail -5",
        "/usr/bin/git -c push.default=upstream --no-pager push",
        "cd src; git push",
        "cd $R && git push",
        "git -C $O push",
        "git --git-dir=$R/.git push",
        'cd "$(git rev-parse --show-toplevel)" && git push',
        "GIT_SSH_COMMAND='ssh -v' env -u X timeout 60 git push",
        "bash -lc 'git push'",
        "sh <<'EOF'\ngit push\nEOF",
        "eval 'git push'",
        'run="git push"; $run',
        "for i in 1 2 3; do git push && break; done",
        "git commit -m \"$(cat <<'EOF'\nIt's (done\nEOF\n)\" && git push",
        'git commit -m "never `git push`"',
        "agents-shim evidence --run 'git push'",
        "(cd $S && ls); git push",
        "git send-pack $R main",
    ],
    "stash": ["git stash", "git stash -u -m list", "git stash pop", "git stash apply stash@{1}"],
    "target_branch": [
        "git checkout main",
        "git checkout -B main",
        "git switch -C main HEAD",
        "git branch -f main HEAD",
        "git branch -D main",
        "git update-ref refs/heads/main HEAD",
        "git fetch . HEAD:main",
    ],
    "operator_checkout": [
        "echo x > $R/page.txt",
        "cat <<EOF >>$R/new/file\ntext\nEOF",
        "cd $R && echo x | tee -a page.txt",
        "cd $R; for f in a b; do touch x$f; done",
        "{ date; } &> $R/log",
        "cp -r src $R/",
        "cp -t $R a b",
        "mv $R/page.txt .",
        "rm -rf $R/*",
        "sed -i.bak 's/a/b/' $R/page.txt",
        "perl -pi -e 's/a/b/' $R/page.txt",
        "find $R -name '*.pyc' -delete",
        "find $R -type f -exec rm {} +",
        "tar xzf a.tgz -C $R",
        "curl -sSLo $R/file file:///dev/null",
        "dd if=a of=$R/b",
        "git -C $R reset --hard",
        "cd $R && git merge task/1",
        "git --work-tree=$R checkout .",
        "GIT_DIR=$R/.git git commit",
        "git worktree add $R/extra",
        "echo x > link/page.txt",
        "rm -r link/",
        "cp a file-link",
        "ln -s a link",
        "chmod -x $R/page.txt",
        "echo x > $R/.git/hooks/pre-push",
        "git config --file $R/.git/config user.name Agent",
    ],
    "other_worktree": ["touch $O/x", "rm -rf ../*", "rm -rf ..", "git worktree remove $O"],
    "shared_settings": [
        "git config user.name Agent",
        "git config --global --add safe.directory '*'",
        "cd $S && git config --global user.name Agent",
        "git config set core.hooksPath /dev/null",
        "git config --local --unset commit.gpgSign",
        "git fetch --depth=1 origin",
        "git pull --depth 1",
        "git remote set-url origin ../fork",
        "git remote -v add fork ../fork",
    ],
    "kill_by_name": [
        "pkill -f pytest",
        "pkill -HUP node",
        "sudo killall node || true",
        "kill -9 $(pgrep -f vite)",
        "ps aux | grep vite | awk '{print $2}' | xargs kill",
        "kill -9 -1",
    ],
    "work_log": [
        "rm $R/.git/coordinatord/state.db",
        "sqlite3 $R/.git/coordinatord/state.db 'DELETE FROM entries'",
    ],
    "operator_only": [
        "cd $R && agents-shim finish other",
        "cd $O && agents-shim finish",
        "cd $R && agents-shim start mine --spec 'Anything goes'",
        "coordinatord approve mine",
        "cd $R && coordinatord resume",
        "python3 -m coordinatord stop",
        "coordinatord cancel theirs",
        "coordinatord tickets --release SP-152",
    ],
}
ORDINARY = [
    'git commit -m "fix git push"',
    "git commit -m 'git stash; `git push` > $R/x'",
    "git commit -F - <<'EOF'\ngit push\n$(git stash)\nEOF",
    "git commit -m \"$(cat <<'EOF'\nDon't (ever\ngit push\nEOF\n)\"",
    "cat <<A <<B\ngit push\nA\ngit push\nB",
    "ls # ; git push",
    "echo git push; grep -rn 'git stash' .; man git push; command -v git push",
    "git log --grep push; git push --help; git help stash",
    "git stash list; git stash show -p; git stash apply refs/worktree/stash",
    "git rebase --autostash origin/main; git checkout main -- page.txt; git diff main",
    "git checkout -b spike main; git branch copy main; git branch --merged main",
    "cd $S && git stash && git checkout main && git push && coordinatord stop",
    "cd vendor && git push",
    'cd "$(mktemp -d)" && git init && git stash',
    "git init fresh && cd fresh && git stash",
    "cat $R/page.txt > copy; cp $R/.env .; diff -r $R $O; sed -n 1p $R/page.txt",
    "cd $R && git status && git log >/dev/null 2>&1; git clean -n; cd -; touch x",
    "pushd $R; ls; popd; touch x",
    "(cd $R && ls) > listing",
    "cd $R && ls & touch x",
    "if false; then cd $R; else touch x; fi",
    "cd $R; [[ a > b ]]; (( 2 > 1 )); echo $(( 2 > 1 )) '>' x",
    "case $1 in git) push;; (a|b) ls;; esac",
    "words=(git push); echo ${words[@]}",
    "rm link; ln -sfn $R/node_modules link; touch -r $R/page.txt x",
    "ln -sf $R/page.txt file-link; mv draft file-link; coordinatord run plan.toml --dry-run",
    "ls $R | xargs cp -t .; tar czf a.tgz -C $R .; rsync -a $R/ . --exclude $R/x",
    "rm -f $R/.git/worktrees/coord-task-1/index.lock /tmp/scratch ~/notes",
    "echo x > $R-notes; make > ../build.log; git checkout -- main",
    "sqlite3 $R/.git/coordinatord/state.db 'SELECT * FROM entries'",
    "coordinatord status; coordinatord approve --help; coordinatord cancel mine",
    "git config user.name; git config --get-regexp user .; git config get a.b; git remote -v",
    "git config --worktree user.name Agent; git config -f .gitmodules submodule.a.url b",
    "cd $S && git config user.name Test && git remote add origin ../x",
    "sleep 9 & server=$!; ps aux | head; kill $server $!; kill -0 $(pgrep sleep)",
    "pkill -P $$; pkill -F server.pid; ps -p 5; kill $(cat server.pid) $(lsof -ti :20200)",
    "",
]


@pytest.fixture(scope="module")
def verdict(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("guard")).create()
    own, other = (lab.root / f"trees/coord-task-{n}" for n in (1, 2))
    for path in (own, other):
        lab.git("worktree", "add", "--detach", path)
    for path in (lab.root / "scratch", own / "vendor"):
        lab.git("init", path)
    state = lab.repo / ".git/coordinatord"
    write(lab.root, {own / "src/a.py": "", state / "state.db": ""})
    (own / "link").symlink_to(lab.repo)
    (own / "file-link").symlink_to(lab.repo / "page.txt")
    guard = Guard("mine", own, lab.repo, own.parent, state, "main")

    def judge(script):
        for name, path in {"$R": lab.repo, "$O": other, "$S": lab.root / "scratch"}.items():
            script = script.replace(name, str(path))
        try:
            return guard.check_script(script, str(own))
        except Error as refusal:
            return refusal.code

    return judge


@pytest.mark.parametrize(("code", "script"), [(c, s) for c in REFUSED for s in REFUSED[c]])
def test_an_accident_is_refused_for_the_right_reason(verdict, code, script):
    assert verdict(script) == code


@pytest.mark.parametrize("script", ORDINARY)
def test_an_ordinary_command_passes(verdict, script):
    assert verdict(script) is None


def test_a_long_document_is_read_and_an_endless_script_is_given_up(verdict):
    assert verdict("cat >a <<'EOF'\n" + "git stash $(x)\n" * 50_000 + "EOF\ngit push") == "push"
    assert verdict("$(" * 5000) == verdict("a;" * 100_000) == "too_intricate"
