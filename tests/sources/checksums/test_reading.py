import gzip
import json

import pytest

from airflow_provider_sensors import ChecksumDiffSensor
from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.sources.checksums.formats import limits
from airflow_provider_sensors.sources.checksums.formats.reading import read
from tests.support.sources import hook_of

A, B, MD5 = "a1" * 32, "b2" * 32, "c3" * 16
N = "dir/tile (2) é.laz"
CLEAN = {"one.laz": A, N: B}
GEO = {"records": "features", "name_field": "properties.file", "checksum_field": "properties.sha256"}
SIGNED = "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{}-----BEGIN PGP SIGNATURE-----\n\niQEz\n"
TEXTS = {
    "gnu": f"{A}  one.laz\n{B}  {N}\n",
    "binary": f"{A} *./one.laz\n{B.upper()} *.\\{N}\n",
    "bagit": f"{A} one.laz\n{B}\t{N}\n",
    "prose": f"Release 7, built 20240101\n\n# {MD5}  old\n{A}  one.laz\n{B}  {N}\n{B}  {N}\n",
    "tag": f"# one.laz: 5 bytes\nSHA256 (one.laz) = {A}\nMD5 (one.laz) = {MD5}\nSHA256 ({N}) = {B}\n",
    "two of a length": f"BLAKE2s (one.laz) = {B}\nSHA256 (one.laz) = {A}\nSHA256 ({N}) = {B}\n",
    "openssl": f"SHA2-256(one.laz)= {A}\nSHA256({N})= {B}\n",
    "signed": SIGNED.format(f"{A}  one.laz\n{B}  {N}\n") + "-----END PGP SIGNATURE-----\n",
    "name first": f"one.laz sha256:{A} https://example.org/one\n{N}   {B}\n",
    "hashdeep": f"%%%% HASHDEEP-1.0\n%%%% size,md5,sha256,filename\n## a, b\n1,{MD5},{A},one.laz\n2,{MD5},{B},{N}\n",
    "csv": f'id,File Name,MD5,SHA-256\n{MD5},one.laz,{MD5},{A}\n{MD5},"{N}",,{B}\n3,later,,\n',
    "titled": f"Tiles;;\nmade;2024;\n\nnaam;controle;bytes\nlater;;1\none.laz; {A};2\n;;\n{N};{B};3\n",
    "tsv": f"sha256\tpath\tsize\n{A}\tone.laz\t1\nsha256\tpath\tsize\n{B}\t{N}\t2\n",
    "no header": f"one.laz,{A}\n{N},{B}\n",
    "debian": f"Suite: a, b\nMD5Sum:\n {MD5}  1234567 one.laz\nSHA256:\n {A}  1234567 one.laz\n {B}        0 {N}\n",
    "debian changes": f"Checksums-Sha256:\n {A} 1 one.laz\n {B} 2 {N}\nFiles:\n {MD5} 1 utils optional one.laz\n",
    "only digests": json.dumps(CLEAN),
    "object": json.dumps({"./one.laz": A, N: f"sha256:{B}", "later": None}, indent=1),
}
SAVED = {
    "plain": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "open end": lambda text: text.replace("\n", "\r").rstrip().encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


def listing(body, file_name="", **arguments):
    hook = hook_of(ChecksumDiffSensor, manifest="m", **arguments)
    hook.file_name = file_name
    return read(body.encode() if isinstance(body, str) else body, hook, "", []).entries


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("form", TEXTS)
def test_every_form_gives_the_same_entries(form, saved):
    found = listing(SAVED[saved](TEXTS[form]))
    assert (found.checksums, found.problems) == (CLEAN, {})


@pytest.mark.parametrize(
    ("text", "entries"),
    [
        (f"\\{A}  a\\nb\\\\c\n{B}  d\\new\n", {"a\nb\\c": A, "d\\new": B}),
        ("; by a tool\n[x] a b.mkv  0A1B2C3D\nsub\\c 12345678\n", {"[x] a b.mkv": "0a1b2c3d", "sub\\c": "12345678"}),
        (f"%%%% HASHDEEP-1.0\n%%%% size,md5,filename\n1,{MD5},a,b\n", {"a,b": MD5}),
        (f'name,md5\n"a\nb, ""c""",{MD5}\n', {'a\nb, "c"': MD5}),
        (f"{A}  2024 report.pdf\n{B}  2025 report.pdf\n", {"2024 report.pdf": A, "2025 report.pdf": B}),
        (f"{A} 01 intro.mp3\n", {"01 intro.mp3": A}),
        (f"scan 1 {A}\nscan 2 {B}\n", {"scan 1": A, "scan 2": B}),
        ("key,etag\na,AbC/+Q==\n", {"a": "AbC/+Q=="}),
    ],
)
def test_names_and_other_checksums_are_kept_as_written(text, entries):
    assert listing(text).checksums == entries


@pytest.mark.parametrize(
    "options",
    [
        GEO,
        {**GEO, "records": None},
        {**GEO, "records": "features[?properties]"},
        {"records": "features[*].properties", "name_field": "file", "checksum_field": "sha256"},
    ],
)
@pytest.mark.parametrize("odd", [{}, {"properties": None}, {"properties": {"file": "x", "sha256": ""}}, 7])
def test_json_records(options, odd):
    features = [{"properties": {"file": name, "sha256": sum_.upper()}, "geometry": [1]} for name, sum_ in CLEAN.items()]
    found = listing(json.dumps({"features": [*features, odd]}), **options)
    assert (found.checksums, found.problems) == (CLEAN, {})


def test_fields_choose_columns_and_an_unclear_table_asks_for_them():
    text = f"tile,owner,old,new\na,me,{A},{B}\n"
    assert listing(text, name_field="Tile", checksum_field="new").checksums == {"a": B}
    for options, words in [({}, "Set checksum_field"), ({"checksum_field": "new"}, "Set name_field")]:
        with pytest.raises(ConfigurationError, match=words):
            listing(text, **options)


@pytest.mark.parametrize(
    ("bad", "why"),
    [
        (f"{A}  x\n{B}  x\n".encode(), "two different checksums"),
        (f"{A[:-1]}  x\n".encode(), "not a whole checksum"),
        (f"sha256:{A[:9]}  x\n".encode(), "not a whole checksum"),
        (f"SHA256 (x) = {MD5}\n".encode(), "not a whole checksum"),
        (f"{A}  x\0\n".encode(), "NUL"),
        (f"{A}  {'x' * 4097}\n".encode(), "longer than 4,096"),
        (f"{A}  é\n".encode("cp1252"), "set encoding"),
    ],
)
def test_a_bad_entry_is_rejected_alone(bad, why):
    found = listing(bad + f"{B}  {'y' * 4096}\n".encode())
    assert found.checksums == {"y" * 4096: B}
    assert [why in problem for problem in found.problems.values()] == [True]


def test_a_json_name_with_two_checksums_is_rejected():
    assert list(listing(f'{{"a": "{A}", "a": "{B}", "b": "{B}"}}').problems) == ["a"]


def test_half_a_surrogate_pair_is_rejected_alone():
    found = listing(f'{{"\\ud800": "{A}", "a": NaN, "b": "{B}"}}')
    assert (found.checksums, list(found.problems)) == ({"b": B}, ["\ufffd"])


def test_a_code_page_can_be_named():
    assert listing(TEXTS["gnu"].encode("cp1252"), encoding="cp1252").checksums == CLEAN


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (" \n", "an empty file"),
        (f"<html><title>Bad Gateway</title>\n{A}  a\n", "HTML.*Bad Gateway"),
        ("-----BEGIN PGP SIGNATURE-----\n\niQEz\n-----END PGP SIGNATURE-----\n", "detached PGP signature"),
        (f"Service unavailable\nRequestId: {MD5}\n", "no entries, starting 'Service unavailable'"),
        (json.dumps({"error": "busy", "request": MD5}), "its keys: error, request"),
        ("name,sha256\n", "no entries"),
        (f'name,sha256\nc,{A}\n"a,{A}\nb,{B}\n', "cut off or damaged"),
        (TEXTS["object"][:-9], "JSON that is cut off"),
        (SIGNED.format(TEXTS["gnu"]), "cut off"),
        (gzip.compress(TEXTS["gnu"].encode(), mtime=0)[:-4], "gzip file that is cut off"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(11),
)
def test_what_is_no_manifest_is_named(body, words):
    with pytest.raises(PassingFault, match=words):
        listing(body)


def test_json_whose_names_are_all_unusable_is_named():
    body = json.dumps({"files": [{"name": {"en": "a"}, "crc": "0a1b2c3d"}]})
    with pytest.raises(PassingFault, match="JSON with no entry"):
        listing(body, records="files", name_field="name", checksum_field="crc")


def test_the_size_is_capped_after_unzipping():
    text = TEXTS["gnu"].encode()
    assert listing(gzip.compress(text), max_manifest_bytes=len(text)).checksums == CLEAN
    with pytest.raises(ConfigurationError, match="max_manifest_bytes"):
        listing(gzip.compress(text), max_manifest_bytes=len(text) - 1)


@pytest.mark.parametrize("write", ["{0}, {1}\n", "{0} | {1}\n", "{1} | {0}\n", "{0}\t12\t{1}\n", "{1}\t12\t{0}\n"])
def test_a_table_with_no_header_leaves_no_other_cell_in_a_name(write):
    assert listing("".join(write.format(*entry) for entry in CLEAN.items())).checksums == CLEAN


@pytest.mark.parametrize("encoding", [None, "utf-8", "cp1252"])
def test_files_that_were_joined_with_their_byte_order_marks(encoding):
    joined = b"".join(line.encode("utf-8-sig") for line in TEXTS["gnu"].splitlines(keepends=True))
    assert listing(joined, encoding=encoding).checksums == CLEAN


@pytest.mark.parametrize(
    "cell", ["2", "#N/A", "2024-05-01T10:00:00Z", "computed by the nightly job, in an hour", A[:-1]]
)
def test_other_text_among_checksums_is_rejected(cell):
    table = f'name,sha256\none.laz,{A}\n{N},{B}\nother,"{cell}"\n'
    for text in (table, json.dumps({"other": cell, **CLEAN})):
        found = listing(text)
        assert (found.checksums, list(found.problems)) == (CLEAN, ["other"])


def test_the_rule_under_a_header_is_no_entry():
    found = listing(f"| File | SHA-256 |\n|:---|---|\n| one.laz | {A} |\n| {N} | {B} |\n")
    assert (found.checksums, found.problems) == (CLEAN, {})


def test_the_etag_of_an_upload_in_parts_stands_among_checksums():
    assert listing(f"key,etag\na,{MD5}\nb,{MD5}\nc,{MD5}-12\n").checksums["c"] == f"{MD5}-12"


@pytest.mark.parametrize("name", ["2024 report.pdf", "St.Louis 2024"])
@pytest.mark.parametrize("line", ["{1}\t{0}", "{0}\t{1}", "{0},{1}", "{0} = {1}", "SHA256 ({0}) = {1}"])
def test_a_name_that_is_set_apart_keeps_its_number(line, name):
    assert listing(line.format(name, A) + "\n").checksums == {name: A}


def test_a_numbered_column_must_hold_checksums():
    fields = {"name_field": "column 1", "checksum_field": "column 2"}
    assert listing(f"one.laz;{A};1,5\n{N};{B};2,5\n", **fields).checksums == CLEAN
    with pytest.raises(PassingFault, match="no entries"):
        listing("Service unavailable, try later\n", **fields)
    with pytest.raises(ConfigurationError, match="checksum_field"):
        listing(f"one.laz,12,{A}\n", **fields)


def test_the_columns_of_a_table_with_no_header_go_by_number():
    text = f"me,one.laz,{A},{B}\nyou,{N},{B},{A}\n"
    with pytest.raises(ConfigurationError, match=r"'column 1'.*Set checksum_field"):
        listing(text)
    assert listing(text, name_field="column 2", checksum_field="column 3").checksums == CLEAN


RECORDS = {"name_field": "n", "checksum_field": "s"}
RECORD = json.dumps({"n": "a", "s": A})


@pytest.mark.parametrize(
    ("limit", "write", "options"),
    [
        ("MAX_LINES", lambda n: f"{A}  a" + "\n" * n, {}),
        ("MAX_LINES", lambda n: f'{{"a": "{A}"' + f', "a": "{A}"' * (n - 1) + "}", {}),
        ("MAX_LINES", lambda n: f"[{RECORD}" + ",{}" * (n - 1) + "]", RECORDS),
        ("MAX_LINES", lambda n: f"[{RECORD}" + ",0" * (n - 1) + "]", RECORDS),
        ("MAX_VALUES", lambda n: f"[{RECORD}" + ",0" * (n - 3) + "]", {**RECORDS, "records": "[?n]"}),
        ("MAX_VALUES", lambda n: f'[{RECORD},{{"s":[0' + ",0" * (n - 6) + "]}]", RECORDS),
        ("MAX_CELLS", lambda n: f"name,sha256\na,{A}" + "," * (n - 2) + "\n", {}),
        ("MAX_LINE_LENGTH", lambda n: f"{A}  a\n" + "#" * (n - 1) + f"\n{A}  a\n", {}),
        ("MAX_COLUMNS", lambda n: "name,sha256" + ",x" * (n - 2) + f"\na,{A}\n", {}),
    ],
)
def test_the_limits_on_shape(monkeypatch, limit, write, options):
    monkeypatch.setattr(limits, limit, 100)
    assert listing(write(100), **options).checksums == {"a": A}
    with pytest.raises(ConfigurationError, match="more than 100 "):
        listing(write(101), **options)


def test_the_limit_on_a_cell():
    assert listing(f"name,sha256,wkt\na,{A},{'x' * 131_072}\n").checksums == {"a": A}
    with pytest.raises(PassingFault, match=r"field limit \(131072\)"):
        listing(f"name,sha256,wkt\na,{A},\nb,{B},{'x' * 131_073}\n")
