"""Sources that mislead: downloads that stop early, and validators that lie."""

import pytest

from tests.sources.checksums.test_sensor import LONG_AGO, A, B, C, Watch, sums
from tests.support.http import Answer, Server


@pytest.fixture
def watching():
    with Server() as server:
        yield lambda first=None, **arguments: Watch(server, first, fault_timeout=1e9, **arguments)


def test_the_tag_of_a_body_with_no_stated_length_is_not_kept(watching):
    watch, text = watching(sums(x=A, y=A)), sums(x=A, y=B)
    whole = {"headers": {"ETag": '"2"'}, "framing": "close"}
    assert watch.after(Answer(text, cut_at=len(text) // 2, **whole)) == {}
    assert watch.after(Answer(text, **whole)) == {"y": "modified"}


@pytest.mark.parametrize("tag", ['"time-and-size"', 'W/"1"'])
def test_a_tag_is_not_believed_for_ever(watching, tag):
    watch = watching(Answer(sums(x=A), headers={"ETag": tag}))
    watch.advance(3601)
    assert watch.after(Answer(sums(x=B), headers={"ETag": tag})) == {"x": "modified"}


def test_a_tag_is_not_believed_against_the_date(watching):
    watch = watching(Answer(sums(x=A), headers={"ETag": '"1"', "Last-Modified": LONG_AGO}))
    later = {"ETag": '"1"', "Last-Modified": LONG_AGO.replace("2001", "2007")}
    assert watch.after(Answer(sums(x=B), headers=later)) == {"x": "modified"}


@pytest.mark.parametrize(
    ("old", "more", "keys"),
    [
        (sums(x=A), sums(young=B, younger=C), ["young", "younger"]),
        (f"md5,name\n{A},x\n", f"{B},young\n{C},younger\n", ["young", "younger"]),
        (f"x {A}\ny {A}\n", f"x {B * 2}\ny {C * 2}\n", ["x", "y"]),
    ],
    ids=["sums", "table", "second algorithm"],
)
def test_a_file_that_grows_byte_by_byte_invents_nothing(watching, old, more, keys):
    watch = watching(old)
    assert [key for size in range(len(more) + 1) for key in watch.after(old + more[:size])] == keys


def test_a_checksum_that_is_not_hex_is_not_cut_short(watching):
    good = "key,etag\nx,AbC/+Q==\ny,XyZ/+w==\n"
    watch = watching(good)
    assert [watch.after(text) for text in (good[:-4], good)] == [{}, {}]


def test_a_first_read_compares_the_last_checksum_with_one_above_a_comment(watching):
    assert watching().after(f"x {A * 2}\n# more\n\ny {(B * 2)[:40]}") == {"x": "added"}


def test_a_move_to_a_shorter_algorithm_reaches_the_unended_last_line(watching):
    watch = watching(f"x {A * 2}\ny {A * 2}")
    assert watch.after(f"x {B}\ny {C}") == {"x": "modified", "y": "modified"}


@pytest.mark.parametrize(
    ("old", "new"),
    [(sums(x=A, y=A), sums(x=B) + "made 20240501"), (f"name,md5\nx,{A}\ny,{A}\n", f"name,md5\nx,{B}\nlater,")],
    ids=["footer", "no checksum yet"],
)
def test_an_unended_last_line_that_is_no_stump_blocks_nothing(watching, old, new):
    assert watching(old).after(new) == {"x": "modified"}


def test_a_lost_algorithm_stays_no_change(watching):
    watch = watching(sums(x=A) + sums(x=B * 2))
    texts = [sums(x=A), sums(x=A.upper()), {"x": A}, {"x": C}]
    assert [watch.after(text) for text in texts] == [{}, {}, {}, {"x": "modified"}]


@pytest.mark.parametrize(
    "notice", ["Closed until 20240501\n", "20240501 maintenance\n", f"Error: busy\nRequestId: {B}\nHostId: {C}\n"]
)
def test_a_notice_that_reads_like_a_list_is_a_bad_read(watching, notice):
    watch = watching(sums(x=A), changes=("added", "modified", "removed"))
    assert watch.after(notice) == {}
    assert notice.splitlines()[0] in watch.reason
    assert watch.after(f"x {A}\ny {B}\n") == {"y": "added"}


def test_a_short_list_in_another_form_is_no_notice_if_it_keeps_an_entry(watching):
    assert watching(sums(x=A, y=B), changes=("removed",)).after(f"x {A}\n") == {"y": "removed"}


def test_a_debian_release_cut_at_any_byte_invents_and_repeats_nothing(watching):
    good = f"MD5Sum:\n {A}   12 main/a\n {B} 1234 main/b\nSHA256:\n {A * 2}   12 main/a\n {B * 2} 1234 main/b\n"
    watch = watching(good)
    for cut in range(0, len(good), 2):
        assert (watch.after(good[:cut]), watch.after(good)) == ({}, {}), good[:cut]
    assert watch.after(good.replace(B, C).replace("1234", "4321")) == {"main/b": "modified"}


def test_an_indented_line_that_is_cut_removes_nothing(watching):
    good = f"MD5Sum:\n {A} 12 main/a\n {B} 12 main/b\n {C} 1234 main/c\n"
    watch = watching(good, changes=("added", "modified", "removed"))
    for cut in range(good.index(C) + 1, len(good)):
        assert watch.after(good[:cut]) == {}, good[:cut]


@pytest.mark.parametrize("write", ["{1}  {0}\n", "MD5 ({0}) = {1}\n", "{0} {1}\n", "DIST {0} 12 MD5 {1}\n"])
def test_a_line_that_is_cut_at_any_byte_removes_nothing(watching, write):
    head, last = write.format("a.laz", A) + write.format("b.laz", B), write.format("third.laz", C)
    watch = watching(head + last, changes=("added", "modified", "removed"))
    for cut in range(1, len(last)):
        assert watch.after(head + last[:cut]) == {}, last[:cut]


def test_a_name_that_is_cut_to_another_tracked_name_removes_nothing(watching):
    good = sums(tile1=A, other=C, tile12=B)
    watch = watching(good, changes=("added", "modified", "removed"))
    assert (watch.after(good[:-2]), watch.rejected) == ({}, {})


def test_nothing_is_removed_while_the_last_line_is_in_doubt(watching):
    watch, text = watching(sums(x=A, y=A, z=A), changes=("removed",)), sums(x=A, y=A) + "made today"
    assert watch.after(text) == {}
    watch.advance(61)
    assert watch.after(text) == {"z": "removed"}


@pytest.mark.parametrize("write", ["{1}  {0}\n", "MD5 ({0}) = {1}\n", "{0} {1}\n"])
def test_an_entry_that_is_pending_for_a_while_is_not_removed(watching, write):
    texts = [write.format("a.laz", A) + write.format("b.laz", value) for value in (B, "pending", B, "pending", C)]
    watch = watching(texts[0], changes=("added", "modified", "removed"))
    assert [watch.after(text) for text in texts[1:]] == [{}, {}, {}, {"b.laz": "modified"}]


@pytest.mark.parametrize(
    "write",
    [
        lambda md5, sha256: f"file,md5,sha256\nx.laz,{md5},{sha256}\ny.laz,{A},{A * 2}\n",
        lambda md5, sha256: [{"name": "x.laz", "md5": md5} | ({"sha256": sha256} if sha256 else {})],
        lambda md5, sha256: f"x.laz {md5} {sha256}\ny.laz {A} {A * 2}\n",
    ],
    ids=["table", "records", "line"],
)
def test_a_row_that_loses_its_stronger_checksum_has_not_changed(watching, write):
    watch = watching(write(A, B * 2))
    assert [watch.after(write(A, sha256)) for sha256 in ("", B * 2)] == [{}, {}]
    assert watch.after(write(C, "")) == {"x.laz": "modified"}
    assert watch.items[0]["entries"] == [{"name": "x.laz", "checksum": C, "previous": B * 2}]


def test_checksums_of_one_length_in_a_row_do_not_conflict(watching):
    watch = watching(f"key,etag,md5\nx,{A},{B}\n")
    assert (watch.after(f"key,etag,md5\nx,{C},{B}\n"), watch.rejected) == ({}, {})
    assert watch.after(f"key,etag,md5\nx,{C},{C}\n") == {"x": "modified"}


FIELDS = {"records": "files", "name_field": "n", "checksum_field": "h"}


def files(**entries):
    return {"files": [{"n": name, "h": value, "at": "4 May 2024"} for name, value in entries.items()]}


def table(**entries):
    return "file,md5\n" + "".join(f"{name},{value}\n" for name, value in entries.items())


@pytest.mark.parametrize("words", ["processing", "error 503"])
@pytest.mark.parametrize(("write", "options"), [(files, FIELDS), (table, {})])
def test_words_in_the_place_of_a_digest_are_rejected(watching, write, options, words):
    watch = watching(write(x=A, y=B), **options)
    assert watch.after(write(x=C, y=words, z=words)) == {"x": "modified"}
    assert watch.rejected == dict.fromkeys("yz", f"{words} is not a checksum")
    assert (watch.after(write(x=C, y=B, z=A)), watch.rejected) == ({"z": "added"}, {})


@pytest.mark.parametrize(
    ("old", "new"),
    [(A, "v1.2"), (A, "0x8DC5A1"), (A, "yZRlqg=="), (A, "2027-01-02 10:00"), ("draft", "final"), ("4 May", "5 May")],
)
def test_a_version_a_date_or_a_tag_may_stand_for_a_checksum(watching, old, new):
    assert watching(files(x=old), **FIELDS).after(files(x=new, y=new)) == {"x": "modified", "y": "added"}


def test_checksum_field_may_be_edited_from_digests_to_dates(watching):
    watch = watching(files(x=A), **FIELDS)
    watch.sensor = watch.built(**FIELDS | {"checksum_field": "at"})
    watch.after(files(x=A))
    assert watch.after({"files": [{"n": "x", "at": "5 May 2024"}]}) == {"x": "modified"}
    assert watch.items[0]["entries"] == [{"name": "x", "checksum": "5 May 2024", "previous": "4 May 2024"}]
