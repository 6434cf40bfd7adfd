"""Each form by its own specification: exactly its entries, or a refusal that shows the way out."""

import base64
import csv
import io
import json
import random
import re
import shlex
import textwrap

import pytest

from airflow_provider_sensors import ChecksumDiffSensor
from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.sources.checksums.formats.forms import FORMS
from tests.sources.checksums.test_reading import CLEAN, MD5, SAVED, A, B, listing

S, T = "e5" * 64, "f6" * 64
B64 = base64.b64encode(bytes(range(32))).decode()
REFUSALS = (ConfigurationError, PassingFault)


def groups(digest, size=8):
    return " ".join(textwrap.wrap(digest.upper(), size))


def gpg(name, digest):
    words = groups(digest).split()
    return f"{name}: " + "\n        ".join(" ".join(words[at : at + 6]) for at in range(0, len(words), 6)) + "\n"


def vis(name):
    return "".join(chr(byte) if 35 < byte < 127 and byte != 92 else f"\\{byte:03o}" for byte in name.encode())


def row(*cells, delimiter=","):
    csv.writer(out := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerow(cells)
    return out.getvalue()


#: A header, and how to write an entry.
WRITERS = {
    "debian": ("Suite: stable\nSHA256:\n", lambda n, s: f" {s}     12 {n}\n"),
    "gentoo": ("", lambda n, s: f"DIST {n} 10 MD5 {MD5} SHA256 {s}\n"),
    "mtree": ("#mtree\n", lambda n, s: f"./{vis(n)} type=file size=3 sha256digest={s}\n"),
    "certutil": ("", lambda n, s: f"SHA256 hash of {n}:\n{s}\nCertUtil: -hashfile command completed successfully.\n"),
    "gpg": ("", gpg),
    "bsd": ("", lambda n, s: f"SHA256 ({n}) = {s}\n"),
    "gnu": ("", lambda n, s: f"{s}  {n}\n"),
    "bagit": ("", lambda n, s: f"{s} {n.replace('%', '%25')}\n"),
    "shasum": ("", lambda n, s: f"{s} {'*' if len(n) % 2 else ' '}{n}\n"),
    "checksum-first": ("", lambda n, s: f"{s}    {n}  \n"),
    "label-first": ("", lambda n, s: f"sha256  {s}  {n}\n"),
    "size-first": ("", lambda n, s: f"      12  {s}  {n}\n"),
    "name-first": ("", lambda n, s: f"{n}  {MD5}  {s}\n"),
    "pooch": ("", lambda n, s: f"{shlex.quote(n)} sha256:{s} https://example.org/x\n"),
    "sfv": ("; made today\n", lambda n, s: f"{n} {s.upper()}\n"),
    "crc": ("", lambda n, s: f"{s}  {n}\n"),
    "cksum": ("", lambda n, s: f"{s}   120 {n}\n"),
    "bare": ("", lambda n, s: f"{s}\n"),
    "table": ("file,size,sha256\n", lambda n, s: row(n, 12, s)),
    "table with no header": ("", lambda n, s: row(s, 12, n, delimiter="\t")),
    "json": ("", lambda n, s: json.dumps({"path": n, "size": 12, "sha256": s}) + "\n"),
}
WORDS = ["tile", "a", "é", "2024", "v1.2", "(2)", "100%", "%25", "it's", "md5", "cafe", "x,y", "a;b", "=", "#1", "q:"]


def test_every_form_has_a_writer():
    assert FORMS.keys() <= WRITERS.keys()


def made_up(rng, form):
    def name():
        glue = ["_", "/", "-"] if form == "gentoo" else ["_", "/", " ", " "]
        words = "".join(rng.choice(glue) + word for word in rng.choices(WORDS, k=rng.randint(0, 3)))
        return rng.choice(WORDS[:5]) + words + rng.choice([".laz", ".tar.gz", ".7z", "x"])

    def digest():
        if form == "cksum":
            return f"{rng.randrange(65536):05}"
        return "a" + rng.randbytes({"sfv": 4, "crc": 8}.get(form, 32)).hex()[1:]

    entries = {name(): digest() for _ in range(1 if form == "bare" else rng.choice([1, 2, 5, 40]))}
    file_name = {"bagit": "manifest-sha256.txt", "bare": f"{next(iter(entries))}.sha256"}.get(form, "")
    return entries, file_name


@pytest.mark.parametrize("form", WRITERS)
def test_random_entries_are_read_exactly_or_refused(form):
    rng, (head, write), refused = random.Random(form), WRITERS[form], 0
    for _ in range(150):
        entries, file_name = made_up(rng, form)
        text = head + "".join(write(*entry) for entry in entries.items())
        body = rng.choice(list(SAVED.values()))(text)
        try:
            found = listing(body, file_name=file_name)
        except ConfigurationError:
            refused += 1
        else:
            assert (found.checksums, found.problems) == (entries, {}), text
        found = listing(body, file_name=file_name, format=form.split()[0])
        assert (found.checksums, found.problems) == (entries, {}), text
    assert refused < 40


@pytest.mark.parametrize("form", [form for form in WRITERS if form not in ("bare", "cksum")])
def test_damage_is_refused_or_rejected_and_never_passed_over(form):
    rng, (head, write) = random.Random(form), WRITERS[form]
    for _ in range(150):
        entries, file_name = made_up(rng, form)
        entries |= {f"t{n}.laz": checksum for n, checksum in enumerate([*entries.values()] * 3)}
        written = [write(*entry) for entry in entries.items()]
        at = rng.randrange(len(written) - 1)
        name, checksum = list(entries.items())[at]
        cut = rng.randrange(1, len(checksum) - 1)
        damage = [
            write(name, checksum[:cut] + checksum[cut + 1 :]),
            write(name, checksum[:cut] + "z" + checksum[cut + 1 :]),
            written[at][:-1] + " ",
            f"{written[at]}<td>{A}</td>\n",
        ]
        written[at] = rng.choice(damage)
        text = head + "".join(written)
        try:
            found = listing(text, file_name=file_name)
        except REFUSALS:
            continue
        assert found.checksums.items() <= entries.items(), written[at]
        assert entries.keys() <= {*found.checksums, *found.problems}, written[at]


@pytest.mark.parametrize(
    ("text", "entries"),
    [
        (f"big.bin,{MD5}-12\nsmall.txt,{MD5}\n", {"big.bin": f"{MD5}-12", "small.txt": MD5}),
        (f"run\tfastq_md5\nr1\t{A};{B}\nr2\t{A};{B}\nr3\t{A}\n", {"r1": f"{A};{B}", "r2": f"{A};{B}", "r3": A}),
        (f"run,fastq_md5\nr1,{A};{B}\n", {"r1": f"{A};{B}"}),
        (f"who,sha,what\nme,{A},x.edf\n", {"x.edf": A}),
        (f"run\tfastq_md5\nr0\t\nr1\t{A};{B};\nr2\t;{A}\n", {"r1": f"{A};{B};", "r2": f";{A}"}),
        (f"File   SHA256\na.tgz  {A}\n", {"a.tgz": A}),
        (json.dumps({"id": MD5, "size": 1, "name": "a", "md5": MD5, "sha256": A}), {"a": A}),
        (json.dumps({"md5sum": A, "ls": B}), {"md5sum": A, "ls": B}),
        (f"path,hash,value\nx,sha256,{A}\n", {"x": A}),
        (f'#TYPE FileHash\n"Algorithm","Hash","Path"\n"SHA256","{A}","C:\\x"\n', {"C:\\x": A}),
        (f"DIST pkg.tgz 10 BLAKE2B {T} SHA512 {S}\n", {"pkg.tgz": S}),
        (f"pkg.tgz  {A}  {S}\n", {"pkg.tgz": S}),
        (f"{S}  {A}  pkg.tgz\n", {"pkg.tgz": S}),
        (f"pkg.tgz SHA256 {A}\nb.tgz: MD5 = {MD5}\nc md5={MD5} sha256={B}\n", {"pkg.tgz": A, "b.tgz": MD5, "c": B}),
        (gpg("pkg.tgz", S), {"pkg.tgz": S}),
        (f"pkg.tgz: \n{groups(S[:64])}\n {groups(S[64:])}\n", {"pkg.tgz": S}),
        (f"a b:    MD5 = {groups(MD5, 2)}\na b: SHA256 = {groups(A)}\n", {"a b": A}),
        (f'"north tile.tif" {A}\nsouth\\ tile.tif {B}\n', {"north tile.tif": A, "south tile.tif": B}),
        (f"sub\\a.tif {A}\nit's.tif {B}\n", {"sub\\a.tif": A, "it's.tif": B}),
        (f'"file" "checksum" "output"\n"a b.md" "{MD5}" "site/a b.md"\n', {"a b.md": MD5}),
        ("#1.mp3 0A1B2C3D\n# made 0A1B2C3E\n;old.mp3 0A1B2C3F\n", {"#1.mp3": "0a1b2c3d"}),
        (f"{MD5}{' ' * 34}a\n{A}  b\n", {"a": MD5, "b": A}),
        (f"{A}  100%25.txt\n{B}  ends \n{A}   starts\n", {"100%25.txt": A, "ends ": B, " starts": A}),
        ("04211   120 one.fa.gz\n00060     1 two b\n", {"one.fa.gz": "04211", "two b": "00060"}),
        ("2418082923 2 one.tgz\n29209860 3 2024 b.pdf\n", {"one.tgz": "2418082923", "2024 b.pdf": "29209860"}),
        (f"TIMESTAMP = 1660758650\nSHA256 (x-{MD5}.tgz) = {A}\nSIZE (x-{MD5}.tgz) = 57121040\n", {f"x-{MD5}.tgz": A}),
        (f"{A}  Page {MD5}_all.csv\n{B}  scan {A}.pdf\n", {f"Page {MD5}_all.csv": A, f"scan {A}.pdf": B}),
        (json.dumps([{"name": "a", "sha256": A, "by": {"name": "me"}, "parts": [{"sha256": B}]}]), {"a": A}),
        (f"name,sha256\n{A},{A}\n{B},pending\n", {A: A}),
        (f"{A}\n", {"one.tgz": A}),
        (f"# made here\nsha256  {A}  one.tgz\nmd5 {MD5} one.tgz\n", {"one.tgz": A}),
        (f"\nAlgorithm  Hash  Path\n---------  ----  ----\nSHA256     {A.upper()}   C:\\a b  \n\n", {"C:\\a b": A}),
        (f"MD5 hash of file a b:\n{groups(MD5, 2)}\nCertUtil: -hashfile command completed.\n", {"a b": MD5}),
        (
            "/set type=file\n. type=dir\n d type=dir\n"
            f"  \\M-C\\M-)\\sb \\\n  md5={MD5} sha256={A}\n ..\n c sha256={B}\n",
            {"d/é b": A, "c": B},
        ),
        (f"{B64}  one.tgz\nSHA256 (two) = {B64}\n", {"one.tgz": B64, "two": B64}),
        ("XXH3_e841f27363849a18  one.tgz\n", {"one.tgz": "e841f27363849a18"}),
        (f"MD5(one.tgz)= {groups(MD5, 2).replace(' ', ':')}\n", {"one.tgz": MD5}),
        (f"pkg/one.py,sha256={B64[:-1]},12\npkg/RECORD,,\n", {"pkg/one.py": f"sha256={B64[:-1]}"}),
        (f'{{"name": "a", "md5": "{MD5}", "sha256": "{A}"}}\n', {"a": A}),
        (f'{{"file": "a", "sha256": "{A}"}}\n\n{{"file": "b", "sha256": "{B}"}}\n', {"a": A, "b": B}),
    ],
)
def test_forms_as_they_are_published(text, entries):
    found = listing(text, file_name="one.tgz.sha256")
    assert (found.checksums, found.problems) == (entries, {})


def test_only_a_manifest_with_the_name_of_a_bag_is_decoded():
    text = f"{A}  data/100%25.txt\n{B}  data/a%0Ab%20c \n"
    assert listing(text, file_name="manifest-sha256.txt").checksums == {"data/100%.txt": A, "data/a\nb%20c ": B}
    assert listing(text, file_name="SHA256SUMS").checksums == {"data/100%25.txt": A, "data/a%0Ab%20c ": B}


def test_a_mode_of_shasum_is_no_part_of_a_name():
    assert listing(f"{A} Uone\n{B} ^two\n", format="shasum").checksums == {"one": A, "two": B}


def test_json_lines_take_fields():
    text = "".join(json.dumps({"of": {"n": name}, "s": checksum}) + "\n" for name, checksum in CLEAN.items())
    assert listing(text, name_field="of.n", checksum_field="s").checksums == CLEAN


@pytest.mark.parametrize(
    "line",
    [
        *("{1} 12 {0}", "{1}  12  {0}", " {1}     12 {0}", "{1}  {0}  12", "{0} 12 {1}", "12 {0} {1}", "12\t{0} {1}"),
        *("   123456789  {0}  {1}", "{1} 12\t{0}", "{1} 2024-05-01 {0}", "{0} (12 MB) {1}", "{0} {1} 12", "{0}={1}"),
        *("{1} *12  {0}", "{1}  2024-05-01  {0}", "{1}  {0}  {1}", "{1} `{0}`", "`{0}` {1}", "`{0}`: {1}"),
        *("SHA256 {0} {1}", "{1} {0} (sha256)", "- {0}: {1}", '"{0}" => "{1}"', "{1}  {0}  https://example.org/x"),
    ],
)
def test_a_refusal_quotes_a_line_and_asks_for_a_pattern(line):
    text = "".join(line.format(*entry) + "\n" for entry in CLEAN.items())
    with pytest.raises(ConfigurationError, match=r"one\.laz.*pass line_pattern"):
        listing(text)
    pattern = re.escape(line).replace(r"\{0\}", "(?P<name>.+)").replace(r"\{1\}", r"(?P<checksum>\w{64})", 1)
    assert listing(text, line_pattern=pattern.replace(r"\{1\}", r"\w+") + "$").checksums == CLEAN


@pytest.mark.parametrize("above", [0, 2000])
def test_a_line_with_a_digest_is_passed_over_only_on_request(above):
    entries = {f"t{n}.laz": A for n in range(above)} | CLEAN
    text = "Release 7\n" + "".join(f"{checksum}  {name}\n" for name, checksum in entries.items()) + f"Commit: {MD5}\n"
    for options in ({}, {"line_pattern": r"^(?P<checksum>\w+)  (?P<name>.+)"}, {"format": "gnu"}):
        with pytest.raises(ConfigurationError, match=f"'Commit: {MD5}'"):
            listing(text, **options)
    assert listing(text, line_pattern=r"^Commit:|^(?P<checksum>\w+)  (?P<name>.+)").checksums == entries


@pytest.mark.parametrize("start", ["", "#", "# ", ";", "Note: ", "  "])
@pytest.mark.parametrize("form", [form for form in WRITERS if form not in ("bare", "cksum", "crc", "sfv")])
def test_no_line_with_a_checksum_is_passed_over_in_silence(form, start, caplog):
    head, write = WRITERS[form]
    entries = "".join(write(f"t{n}.laz", A) for n in range(5))
    rng = random.Random(form + start)
    for line in (write("x.laz", "{}") if form != "gpg" else "{} x\n", "x.laz {}\n", "{}\n", "was {} before\n"):
        for before, after in [("", head + entries), (head + entries, entries), (head + entries, "")]:
            digest = rng.randbytes(32).hex()
            try:
                found = listing(before + start + line.replace("{}", digest) + after)
            except REFUSALS:
                continue
            assert digest in f"{found.checksums}{found.problems}{caplog.text}" or found.problems, (before, line)


def test_a_name_that_starts_like_a_comment_is_refused_until_the_form_is_given():
    text = f"a.laz {A}\n#1.laz {B}\nb.laz {A}\n"
    with pytest.raises(ConfigurationError, match=r"'#1\.laz"):
        listing(text)
    assert list(listing(text, format="pooch").checksums) == ["a.laz", "b.laz"]
    assert listing(text, line_pattern=r"(?P<name>#?\S+) (?P<checksum>\w+)").checksums["#1.laz"] == B


@pytest.mark.parametrize(
    "text",
    [
        f"{A}\n{B}\n",
        f"MD5: {MD5}\nSHA256: {A}\n",
        f"Algorithm : SHA256\nHash      : {A}\nPath      : a.tgz\n\n" * 2,
        f"SHA256  {A}  C:\\a.tgz\nSHA256  {B}  C:\\Users\\me\\Do...\n",
        f"commit,{MD5}\nname,sha256\na,{A}\n",
        f"sha256,name\n{A},a\n{B},b,c.txt\n",
        f"name,sha256\na,{A}\nb,c.txt,{B}\n",
        "20240101 deadbeef\n",
        f"name,sha256\na,{A}\n{B[:47]}\n",
        f"md5,bytes\n{MD5},1200\n",
        f"{A} {B}\n",
        f"{A}:a.tgz\n{B}:b.tgz\n",
        f"{MD5} 0a1b2c3d a.tgz\n",
        "a.bin,0a1b2c3d\nb.bin,0a1b2c3e\n",
        f"name,size,sha256\na,1,{A}\nb,{B},\n",
        f"name,sha256\na,{A}\nb {B},\n",
        f'{{"md5": "{MD5}", "sha256": "{A}"}}',
        f'{{"name": "a", "sha256": "{A}"}}\n{{"name": "b", "hashes": ["{B}"]}}\n',
        "04211 1 a  \n04212 1 b  \n",
        f"{A} Uone.tgz\n{B} Utwo.tgz\n",
        f"{A} a.tgz\n0a1b2c3d0a1b2c3d b.tgz\n{B} c.tgz\n",
        f"{A} * a.bin\n{B} - b.bin\n",
        f"{A}  12  a.txt\n{B}  130  b.txt\n----\n{A}  142\n",
        f"https://example.org/1 a.tgz {A}\nhttps://example.org/2 b.tgz {B}\n",
        f"name,md5\na,{MD5}\n\nsha256,name\n{A},b\n",
        f"name,size,md5\na,1,{MD5}\n\nsize,name,md5\n2,b,{MD5}\n",
        f"file,md5,file2,md5_2\na,{MD5},b,{MD5}\n",
        f"file,md5,file2,md5_2\na,{MD5},,\n",
        f"r1,md5,r2,r2_md5\na,{MD5},b,{MD5}\n",
        f"file,md5,mate,check\na.gz,{MD5},b.gz,{MD5}\n",
        f"file,md5,index,sha256\na.gz,{MD5},a.idx,{A}\n",
        json.dumps([{"file": "a", "md5": MD5, "file2": "b", "md5_2": MD5}]),
        f"{A} 12 a.txt\n",
        f"{A}     12 a.txt\n",
        f"README 3 {A}\na.txt 12 {B}\n",
        f"{A}  a.txt{B}  b.txt\n",
        f"SHA256 (a) = {A}SHA256 (b) = {B}\n",
        f'"file" "md5"\n"1" "a.md" "{MD5}"\n',
        "build 12345678\n",
        f"Sorry, request {MD5}\n",
        f"RequestId: {MD5}\n",
        f"hash,pending\na.txt,{A}\nb.txt,{B}\n",
        json.dumps([{"name": "a", "sha256": A}, {"name": "d", "sha256": None, "in": [{"name": "b", "sha256": B}]}]),
    ],
)
def test_what_fits_no_form_or_two_fails_at_once(text):
    with pytest.raises(ConfigurationError):
        listing(text)


def test_a_tagged_line_far_down_a_list_of_names_gives_no_name_with_a_label():
    with pytest.raises(ConfigurationError, match=r"SHA256 \(x.laz\)"):
        listing("".join(f"t{n}.laz {A}\n" for n in range(2000)) + f"SHA256 (x.laz) = {B}\n")


def test_each_pair_of_a_row_can_be_named():
    text = f"file,sha256,file2,sha256_2\na,{A},b,{B}\n"
    assert listing(text, name_field="file2", checksum_field="sha256_2").checksums == {"b": B}


def test_a_url_or_a_commit_is_no_second_pair():
    text = f"id,file,url,md5,sha256,commit_hash\n{MD5},a.gz,https://example.org/a.gz,{MD5},{A},{B[:40]}\n"
    assert listing(text).checksums == {"a.gz": A}


@pytest.mark.parametrize("head", ["", "# Files\n\n| File | SHA-256 |\n|:--|--:|\n"])
@pytest.mark.parametrize("cells", ["`{}` | {}", "`{}` | `{}`", "**{}** | {}", "[{}](https://example.org/x) | `{}`"])
def test_the_cells_of_a_markdown_table_lose_their_marks(head, cells):
    assert listing(head + "".join(f"| {cells.format(*entry)} |\n" for entry in CLEAN.items())).checksums == CLEAN


@pytest.mark.parametrize("text", ["updated 20240101\n", "20240101 maintenance\n", "See status.example.org 20240101"])
def test_a_date_is_no_checksum(text):
    with pytest.raises(PassingFault, match="no entries"):
        listing(text)


@pytest.mark.parametrize("names", [["2023 a.txt", "2024 a.txt"], ["01 a.mp3", "02 b.mp3"], ["12 a.txt", "b c.txt"]])
def test_years_tracks_and_a_number_on_some_lines_stay_in_names(names):
    assert list(listing("".join(f"{A}  {name}\n" for name in names)).checksums) == names


def test_names_may_be_digests():
    assert list(listing(f"name,sha256\n{A},{A}\n{B},#N/A\n").problems) == [B]
    assert listing(f"name,etag\n{A},v7\n", name_field="name").checksums == {A: "v7"}


def test_a_checksum_with_no_name_is_rejected():
    assert list(listing(f"name,sha256\na,{A}\n,{B}\n").problems) == [B]


def test_a_column_past_the_last_is_refused():
    with pytest.raises(ConfigurationError, match="no column 'column 9'"):
        listing(f"a,{A}\n", name_field="column 9", checksum_field="column 2")


@pytest.mark.parametrize(
    ("text", "field"), [(f"name,commit,file_sha1_hex\nx,{A},{MD5}\n", "file_sha1_hex"), (f"x,{A},{MD5}\n", "column 3")]
)
def test_several_columns_of_digests_without_a_known_heading_need_a_field(text, field):
    with pytest.raises(ConfigurationError, match="Set checksum_field"):
        listing(text)
    assert listing(text, checksum_field=field).checksums == {"x": MD5}


def test_a_pattern_may_span_lines():
    text = "".join(f"Filename: {name}\nSize: 1\nSHA256: {checksum}\n\n" for name, checksum in CLEAN.items())
    assert listing(text, line_pattern=r"Filename: (?P<name>.+)\n(?:.+\n)*?SHA256: (?P<checksum>\w+)").checksums == CLEAN


@pytest.mark.parametrize("options", [{}, {"format": "gnu"}, {"line_pattern": r"^(?P<checksum>\w{64})  (?P<name>.+)"}])
@pytest.mark.parametrize(
    "text",
    [
        "",
        f"-----BEGIN PGP SIGNATURE-----\n\n{B64}\n{B64}\n",
        f"<html>\n{A}\n{B}\n",
        f"Error: busy\nRequestId: {A}\nHostId: {B}\n",
        f"{A}  a\n{B[:40]}",
    ],
)
def test_an_error_page_or_a_cut_is_a_passing_fault(text, options):
    with pytest.raises(PassingFault):
        listing(text, **options)


@pytest.mark.parametrize("form", ["bagit", "pooch"])
def test_a_name_is_found_however_it_is_spelled(form):
    assert listing(WRITERS[form][1]("it's/100%", A), format=form).checksums == {"it's/100%": A}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"format": "md5"}, "one of bagit, bare"),
        ({"line_pattern": "(?P<name>.+)"}, "needs the groups"),
        ({"line_pattern": "("}, "not a valid"),
        ({"format": "gnu", "name_field": "a"}, "only one"),
        ({"format": "table", "line_pattern": "(?P<name>.)(?P<checksum>.)"}, "only one"),
    ],
)
def test_wrong_arguments_are_refused_when_the_dag_is_parsed(arguments, words):
    with pytest.raises(ValueError, match=words):
        ChecksumDiffSensor(task_id="s", manifest="m", **arguments)


def test_json_lines_with_one_record_take_fields():
    fields, record = {"name_field": "of.n", "checksum_field": "s"}, {"of": {"n": "a"}, "s": A}
    assert listing(json.dumps(record) + "\n", **fields).checksums == {"a": A}
    assert listing(json.dumps({"first": record}), **fields).checksums == {"a": A}
    with pytest.raises(PassingFault, match="JSON with no entry"):
        listing(json.dumps({"of": {"n": "an error"}}), **fields)


@pytest.mark.parametrize("ready", [{"a.laz": A}, CLEAN])
def test_an_object_may_have_many_files_that_are_pending(ready):
    found = listing(json.dumps(ready | {"b.laz": "pending", "c.laz": "TBD"}))
    assert (found.checksums, found.problems, "b.laz" in found) == (ready, {}, True)


def test_a_reply_that_is_pending_is_no_manifest():
    with pytest.raises(PassingFault, match="not an object of name to checksum"):
        listing(json.dumps({"status": "pending", "request": MD5}))


@pytest.mark.parametrize(("word", "name"), [("pending", "b.laz"), ("N/A", "b.laz"), ("-", "b c - none.laz")])
@pytest.mark.parametrize("form", [form for form in WRITERS if form not in ("bare", "certutil")])
def test_an_entry_that_is_pending_stays_listed(form, word, name):
    head, write = WRITERS[form]
    checksum, name = {"sfv": A[:8], "crc": A[:8], "cksum": "04211"}.get(form, A), "b.laz" if form == "gentoo" else name
    line = write(name, word).replace(f"MD5 {MD5} ", "").replace(f"{MD5}  ", "")
    text = head + write("a.laz", checksum) + line + write("c.laz", checksum)
    for options in ({}, {"format": form.split()[0]}):
        found = listing(text, **options)
        assert (found.checksums, found.problems, name in found) == ({"a.laz": checksum, "c.laz": checksum}, {}, True)


def test_a_pending_entry_of_certutil_is_refused():
    write = WRITERS["certutil"][1]
    with pytest.raises(ConfigurationError, match=r"b\.laz"):
        listing(write("a.laz", A) + write("b.laz", "pending"))
