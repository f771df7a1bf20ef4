"""A folder leaves out what git would."""

import os
import random
import shutil
import subprocess
import time

import pytest

from tests.needs import need
from tests.portable import needs_links
from tests.sources.support import is_absent, listed, write
from tests.wire import eventually

NAMES = [
    "a",
    "b",
    "ab",
    "a.c",
    "b.c",
    "1",
    "-",
    "]",
    "[a]",
    "!a",
    "#a",
    "a b",
    *(["a ", "*", "\\"] * (os.name == "posix")),
]
PARTS = r"""
    a b ab a.c * * ** ** *** ? ?? a* *b *.c *a*b* \* \a \\ \!a \#a #a a\ [a
    [ab] [!a] [^a]* []] [a-] [a-c]* [c-a] [[:digit:]] [[:alpha:]].c [[:no:]] [\]] [[]a] \[a] [a/b] [--1]
"""
GLOBS = [*PARTS.split(), "a b", "a ", "a\\ ", ""]


def names_of(folder):
    return sorted(key for key, _ in folder.page(None, 10_000))


def random_line(chance):
    glob = "/".join(chance.choices(GLOBS, k=chance.choice([1, 1, 1, 2, 2, 3])))
    return chance.choice(["", "", "", "!", "!", "/", "!/"]) + glob + chance.choice(["", "", "", "/", " ", "\r"])


@pytest.mark.parametrize("seed", range(4))
def test_any_patterns_leave_out_what_git_leaves_out(server, pub, seed):
    need(shutil.which("git"), "git is not installed")
    chance, git = random.Random(seed), ["git", "-C", pub, "-c", f"core.excludesFile={os.devnull}"]
    paths = {"/".join(chance.choices(NAMES, k=chance.randint(1, 4))) for _ in range(300)}
    write(pub, {path: "" for path in paths if not any(other.startswith(f"{path}/") for other in paths)})
    places = ["", *sorted(f"{path.name}/" for path in pub.iterdir() if path.is_dir())]
    subprocess.run([*git, "init", "-q"], check=True)
    folder = server.resources.add_folder(pub, hidden=True, watch=False)
    for _ in range(40):
        files = [".git/info/exclude", ".gitignore", *(f"{place}.gitignore" for place in chance.sample(places, 2))]
        write(pub, {file: "\n".join(random_line(chance) for _ in range(chance.randint(0, 5))) for file in files})
        untracked = subprocess.check_output([*git, "ls-files", "-z", "--others", "--exclude-standard"], text=True)
        assert names_of(folder) == sorted(untracked.split("\0")[:-1])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_what_is_ignored_is_neither_listed_nor_read(server, client, pub, encoding):
    ignored = ["sécret.yaml", "app/sécret.yaml", "app/local", "node_modules/a/keep.md"]
    write(pub, dict.fromkeys([*ignored, "local", "app/keep.md"], "x") | {"app/.gitignore": "/local"})
    write(pub, {".gitignore": "sécret.yaml\r\nnode_modules/\r\n!keep.md\r\n".encode(encoding)})
    server.resources.add_folder(pub)
    assert listed(client, "name") == ["local", "app/keep.md"]
    assert all(is_absent(client, f"file:///pub/{path.replace('é', '%C3%A9')}") for path in ignored)
    assert names_of(server.resources.add_folder(pub, uri="all://", gitignore=False)) == sorted(
        [*ignored, "local", "app/keep.md"]
    )


def test_a_change_applies_to_the_next_read_without_events(server, client, pub):
    write(pub, {".gitignore": "x", "sub/a": "a", "sub/b": "b"})
    server.resources.add_folder(pub, watch=False)
    eventually(lambda: time.time() > (pub / "sub/b").stat().st_ctime + 2.1)  # from now on, the index is trusted
    for ignored, shared in ["xa", "ab", "ba"]:
        write(pub, {".gitignore": ignored})
        assert is_absent(client, f"file:///pub/sub/{ignored}")
        assert client.read(f"file:///pub/sub/{shared}")["text"] == shared


def test_the_repository_around_a_folder_applies_unless_it_ignores_the_folder(server, tmp_path):
    write(tmp_path, {".gitignore": "a", "repo/.git/info/exclude": "b", "repo/.gitignore": "/docs/en/c\nbuild/\nd"})
    write(tmp_path, {f"repo/{place}/{name}": "" for place in ("docs/en", "build/out") for name in "abcde"})
    write(tmp_path, {"repo/docs/.gitignore": "!en/d\ne"})
    assert names_of(server.resources.add_folder(tmp_path / "repo/docs/en")) == ["a", "d"]
    assert names_of(server.resources.add_folder(tmp_path / "repo/build/out")) == [*"abcde"]


@needs_links
def test_a_link_does_not_reach_an_ignored_file(server, client, pub):
    write(pub, {".gitignore": "secret", "secret": "x"})
    (pub / "link").symlink_to("secret")
    server.resources.add_folder(pub)
    assert listed(client) == [] and is_absent(client, "file:///pub/link")


@pytest.mark.parametrize("content", [b"\xff\xfea", b"#" * (2**20 + 1)], ids=["cut short", "too large"])
def test_a_gitignore_that_cannot_be_read_keeps_its_directory_back(server, client, pub, caplog, content):
    write(pub, {"a": "", "sub/.gitignore": content, "sub/b": ""})
    server.resources.add_folder(pub)
    assert listed(client, "name") == ["a"]
    assert len(caplog.messages) == 1 and ".gitignore" in caplog.text


def test_many_wildcards_do_not_stall_a_listing(server, pub):
    path = "a/" * 20 + "a" * 60
    write(pub, {".gitignore": f"b{'*a' * 30}\nb/{'**/a/' * 15}*\n{'[[:' * 100_000}", path: ""})
    assert names_of(server.resources.add_folder(pub)) == [path]


@pytest.mark.parametrize("served", ["", "main", "tree", "tree/docs", "apart"])
def test_the_exclude_file_of_any_kind_of_repository_applies(server, pub, tmp_path, served):
    need(shutil.which("git"), "git is not installed")

    def git(*arguments):
        subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments], cwd=pub, check=True)

    git("init", "-q", "main")
    git("-C", "main", "commit", "-q", "--allow-empty", "-m", "Begin")
    git("-C", "main", "worktree", "add", "-q", "../tree")
    git("init", "-q", "--separate-git-dir", str(tmp_path / "store"), "apart")
    write(tmp_path, {"store/info/exclude": "secret"})
    write(pub, {"main/.git/info/exclude": "secret"})
    write(pub, {f"{place}/docs/{name}": "" for place in ("main", "tree", "apart") for name in ("secret", "open")})
    assert {name.rpartition("/")[2] for name in names_of(server.resources.add_folder(pub / served))} == {"open"}


def test_a_repository_inside_the_folder_excludes_only_its_own_files(server, pub):
    write(pub, {"a/.git": "gitdir: ../.modules/a\r\n", ".modules/a/info/exclude": "/x\ny", "a/.gitignore": "!y"})
    write(pub, {"a/x": "", "a/y": "", "a/in/x": "", "b/.git": "gitdir: nowhere", "b/x": "", "x": ""})
    assert names_of(server.resources.add_folder(pub)) == ["a/in/x", "a/y", "b/x", "x"]
