import gzip
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from undertow.archive import Archive, files
from undertow.core.errors import UndertowError
from undertow.core.model_config import EndpointModel
from undertow.core.types import Reply

pytestmark = pytest.mark.usefixtures("minimal_project")


def write_replies(**texts):
    archive = Archive()
    with archive.open_writer() as write_reply:
        for key, text in texts.items():
            write_reply(key, Reply(text, "stop"))
    return archive


def read_texts():
    return {key: reply.text for key, reply in Archive().items()}


def test_any_text_round_trips():
    texts = ["NA", "None", "null", "", None, "a\nb\r\n\u2028", "\0", "é🙂", "\ud83d", "0012"]
    texts = {f"k{n}": text for n, text in enumerate(texts)}
    archive = write_replies(**texts)
    assert read_texts() == texts
    assert Archive() == archive
    assert [path.suffix for path in archive.live_directory.iterdir()] == [".gz"]


def test_replies_in_a_symlinked_directory_are_found(tmp_path):
    (tmp_path / "data/archive").mkdir(parents=True)
    (tmp_path / "disk").mkdir()
    (tmp_path / "data/archive/live").symlink_to(tmp_path / "disk")
    write_replies(key="text")
    assert read_texts() == {"key": "text"}


def test_request_hash_is_stable():
    model = EndpointModel(backend="openai", model="m", base_url="http://localhost/v1/")
    assert (
        model.hash_request(model.build_request([{"role": "user", "content": "é"}], 5))
        == "008e91b279437061c4f20bd3b536e815"
    )


def test_truncated_unsealed_file_yields_complete_lines():
    [sealed_path] = write_replies(a="1", b="2", c="3").live_directory.iterdir()
    content = gzip.decompress(sealed_path.read_bytes())
    sealed_path.unlink()
    for end in range(len(content) + 1):
        sealed_path.with_suffix("").write_bytes(content[:end])
        assert len(Archive()) == max(content[:end].count(b"\n") - 1, 0)


def test_damaged_sealed_file_is_named_in_error():
    [sealed_path] = write_replies(**{f"k{n}": str(n) for n in range(50)}).live_directory.iterdir()
    content, rng = sealed_path.read_bytes(), random.Random(0)
    flipped = [
        content[:offset] + bytes([content[offset] ^ 255]) + content[offset + 1 :]
        for offset in rng.sample(range(10, len(content)), 30)
    ]
    header = gzip.decompress(content).splitlines(keepends=True)[0]
    invalid_contents = [header.replace(b"1", b"2"), header + b"3\n", header + b'{"key":"a"}\n']
    for field in [b'"key":[]', b'"key":"a","time":null', b'"key":"a","cost":"1"']:
        invalid_contents.append(header + b'{"text":"","finish_reason":"stop",%s}\n' % field)
    for damaged in [
        b"",
        content[:-1],
        content[:40],
        *flipped,
        *map(gzip.compress, invalid_contents),
    ]:
        sealed_path.write_bytes(damaged)
        with pytest.raises(UndertowError, match=sealed_path.name):
            Archive()


def test_merged_archives_use_earliest_reply(tmp_path):
    live_directory = write_replies(a="first").live_directory
    shutil.move(live_directory, tmp_path / "elsewhere")
    write_replies(a="second", b="other")
    shutil.copytree(tmp_path / "elsewhere", live_directory.parent / "published")
    assert read_texts() == {"a": "first", "b": "other"}


def test_refresh_reads_appends_by_another_writer():
    reader = Archive()
    with Archive().open_writer() as write_reply:
        for key in "ab":
            write_reply(key, Reply(key, "stop"))
            reader.refresh()
            assert key in reader


def test_file_sealed_between_listing_and_reading_is_indexed(monkeypatch):
    writer = Archive().open_writer()
    writer.__enter__()("a", Reply("1", "stop"))
    read_with_lines = files.read_with_lines

    def seal_first(path):
        if path.suffix == ".jsonl":
            writer.__exit__(None, None, None)
        return read_with_lines(path)

    monkeypatch.setattr(files, "read_with_lines", seal_first)
    assert read_texts() == {"a": "1"}


def test_concurrent_writers_lose_no_reply():
    def write_many(name):
        for n in range(15):
            write_replies(**{f"{name}{n}": "x"})

    writers = [threading.Thread(target=write_many, args=[name]) for name in "abc"]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert len(Archive()) == 45


def execute_sql(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


def replace_bytes(path, old, new):
    """Change the content and preserve the modification time, as a faulty disk does."""
    stat, content = path.stat(), path.read_bytes()
    assert old in content
    path.write_bytes(content.replace(old, new))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def replace_with_directory(path):
    path.unlink(missing_ok=True)
    (path / "nested").mkdir(parents=True)


INDEX_DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "not a database": lambda path: path.write_bytes(b"not a database"),
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "changed text": lambda path: replace_bytes(path, b"text-17", b"text-99"),
    "changed key": lambda path: replace_bytes(path, b"key17", b"kez17"),
    "invalid JSON": lambda path: replace_bytes(path, b'"text"', b"\xfftext\xff"),
    "deleted rows": lambda path: execute_sql(path, "DELETE FROM records WHERE rowid % 2"),
    "changed cost": lambda path: execute_sql(path, "UPDATE records SET cost = 9"),
    "other schema": lambda path: execute_sql(path, "ALTER TABLE files RENAME signature TO state"),
    "directory": replace_with_directory,
    "stale journal": lambda path: path.with_suffix(".sqlite-journal").write_bytes(b"x" * 1000),
    "bad checksum file": lambda path: replace_with_directory(path.with_suffix(".sqlite.crc32")),
}


@pytest.mark.parametrize("damage", INDEX_DAMAGE)
def test_damaged_index_is_rebuilt(tmp_path, damage):
    expected = {f"key{n}": Reply(f"text-{n}", "stop", cost=1, time="1") for n in range(200)}
    Archive().add(list(expected.items()))
    [index_path] = tmp_path.rglob("*.sqlite")
    INDEX_DAMAGE[damage](index_path)
    assert Archive().fetch(expected) == expected
    assert Archive().get_total_cost() == 200


def test_index_damaged_during_run_is_rebuilt(tmp_path):
    write_replies(a="1")
    archive = Archive()
    [index_path] = tmp_path.rglob("*.sqlite")
    index_path.write_bytes(b"not a database")
    assert archive["a"].text == "1"


def test_tombstone_hides_one_reply_in_every_copy_and_keeps_its_cost(tmp_path):
    key = "0" * 32
    first, second = (Reply(text, "stop", cost=1, time=text) for text in "12")
    archive = Archive()
    archive.add([(key, first), (f"{key}:held", first)])
    initial_digest = archive.get_conflict_digest()
    archive.invalidate([(key, first)])
    digest = archive.get_conflict_digest()
    for copy in ["archive/published/copy", "responses/framing/replies", "verdicts/framing"]:
        files.write(tmp_path / f"data/{copy}.jsonl.gz", [(key, first)])
    for reader in [archive, Archive()]:
        assert not reader.fetch([key, f"{key}:held"]) and len(reader) == 0
    archive.add([(key, second)])
    assert dict(archive) == {key: second} and archive.get_total_cost() == 2
    assert archive.fetch_history([key]) == [(key, first), (key, second)]
    assert archive.get_conflict_digest() == digest != initial_digest


def test_indexed_archive_decodes_only_fetched_replies(monkeypatch):
    write_replies(**{f"k{n}": str(n) for n in range(100)})
    Archive()
    decoded, decode = [], files.decode_record
    monkeypatch.setattr(files, "decode_record", lambda line: decoded.append(line) or decode(line))
    assert Archive().fetch(["k7", "absent"]) == {"k7": Archive()["k7"]}
    assert len(decoded) == 2


def test_earliest_reply_and_total_cost_do_not_depend_on_file_layout(tmp_path):
    rng = random.Random(0)
    billed_records = [
        (f"k{n % 9}", Reply(str(n), "stop", cost=n, time=f"{n:03}")) for n in range(30)
    ]
    for _ in range(5):
        shutil.rmtree(tmp_path / "data", ignore_errors=True)
        records = rng.sample(billed_records, 30) + rng.sample(billed_records, 10)
        for part in range(4):
            files.write(tmp_path / f"data/archive/{rng.random()}.jsonl.gz", records[part::4])
        assert read_texts() == {f"k{n}": str(n) for n in range(9)}
        assert Archive().get_total_cost() == sum(range(30))


@pytest.mark.parametrize("hard_links", [True, False])
def test_git_clean_during_run_loses_no_reply(tmp_path, monkeypatch, hard_links):
    def raise_os_error(*_):
        raise OSError

    if not hard_links:
        monkeypatch.setattr("os.link", raise_os_error)
    subprocess.run("git init -q && git add dvc.yaml", shell=True, check=True)
    write_replies(a="1")
    with Archive().open_writer() as write_reply:
        write_reply("b", Reply("2", "stop"))
        subprocess.run(["git", "clean", "-qxfd"], check=True)
        write_reply("c", Reply("3", "stop"))
        assert read_texts() == {"a": "1", "b": "2", "c": "3"}
    subprocess.run(["git", "clean", "-qxfd"], check=True)
    assert read_texts() == {"a": "1", "b": "2", "c": "3"}
    assert [path.suffix for path in (tmp_path / "data/archive/live").iterdir()] == [".gz"] * 2


def test_removed_damaged_file_is_not_restored():
    subprocess.run(["git", "init", "-q"], check=True)
    [sealed_path] = write_replies(a="1").live_directory.iterdir()
    sealed_path.write_bytes(sealed_path.read_bytes()[:-5])
    sealed_path.unlink()
    assert read_texts() == {}


FULL_DISK = """
import resource
from undertow.archive import Archive
from undertow.core.errors import UndertowError
from undertow.core.types import Reply

def set_size_limit(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

with Archive().open_writer() as write_reply:
    set_size_limit(500)
    write_reply("before", Reply("x", "stop"))
    try:
        write_reply("torn", Reply("x" * 1000, "stop"))
    except UndertowError as error:
        print(error)
    write_reply("after", Reply("x", "stop"))
    set_size_limit(10)
"""


def test_full_disk_is_reported_and_leaves_archive_readable():
    process = subprocess.run([sys.executable, "-c", FULL_DISK], capture_output=True, text=True)
    assert "cannot be written" in process.stdout, process.stderr
    assert read_texts() == {"before": "x", "after": "x"}
    assert [path.suffix for path in Archive().live_directory.iterdir()] == [".jsonl"]


def test_replies_from_dvc_pull_are_copied_to_archive(tmp_path):
    pulled_path = tmp_path / "data/responses/framing/replies.jsonl.gz"
    files.write(pulled_path, [("a", Reply("1", "stop"))])
    Archive()
    pulled_path.unlink()
    assert read_texts() == {"a": "1"}
