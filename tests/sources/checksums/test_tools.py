"""What md5sum and its kin write is read exactly, whatever the files are called."""

import hashlib
import random
import shutil
import subprocess

import pytest

from airflow_provider_sensors import ChecksumDiffSensor
from airflow_provider_sensors.testing import SensorHarness
from tests.sources.checksums.test_reading import MD5, A, listing

#: Each command, and its algorithm.
TOOLS = {
    "md5sum": "md5",
    "md5sum --binary": "md5",
    "md5sum --tag": "md5",
    "sha1sum": "sha1",
    "sha256sum": "sha256",
    "sha512sum --tag": "sha512",
    "b2sum": "blake2b",
    "b2sum --tag": "blake2b",
    "shasum -a 256": "sha256",
    "shasum --tag": "sha1",
}
PIECES = [
    *("a", "b.py", ".tar.gz", "é", "日本", "12", "2024-05-01", "md5", "name", "sha256", "U", f"{MD5}.", f"{A}_x"),
    *(" ", "  ", "\t", "\n", "\r.", "\f", "\u2028", "\\", "\\n", "*", "#", ";", ",", "|", " | ", ":", "=", ") = ", "("),
    *("'", '"', "`", "[a](b)", "%25", "%0A", "<html>", "{", "type=file", "-----BEGIN PGP SIGNED MESSAGE-----"),
]


def checksums(tool, folder, names):
    """Return what ``tool`` writes for new files of these names, and the checksum of each."""
    command = tool.split()
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(name.encode())
    output = subprocess.run([*command, "--", *names], cwd=folder, capture_output=True, check=True).stdout
    return output, {name: hashlib.new(TOOLS[tool], name.encode()).hexdigest() for name in names}


@pytest.mark.parametrize("tool", TOOLS)
def test_generated_names_are_read_exactly(tool, tmp_path):
    rng = random.Random(tool)
    for _ in range(60):
        folder = rng.choice(["", "", "data/"])
        names = {folder + "".join(rng.choices(PIECES, k=rng.randint(1, 3))) for _ in range(rng.choice([1, 2, 3, 60]))}
        names = sorted(name for name in names if len(name.encode()) < 256)
        output, entries = checksums(tool, tmp_path, names)
        # A list in which every name starts with a space, or ends in one, is taken to be padded.
        is_padded = all(name[0] == " " for name in names) or all(name[-1] in " \t" for name in names)
        for options in [{"format": "gnu"}] if is_padded else [{"format": "gnu"}, {}]:
            found = listing(output, file_name="SUMS", **options)
            assert (found.checksums, found.problems) == (entries, {}), output


@pytest.mark.parametrize("tool", ["md5sum", "md5sum --tag"])
@pytest.mark.parametrize(
    "names",
    [
        ["data/50%25off.csv", "data/a.csv"],
        ["D:\\Team's files\\a  b.py"],
        ["1 intro.mp3", "2 outro.mp3"],
        [f"Export {MD5} notes.md", f"{MD5} copy", f"copy {MD5}", MD5],
        ["a\tb\tc", "d\te\tf"],
        ["`a`", "checksum notes.txt"],
    ],
)
def test_a_key_is_the_name_as_written_whatever_is_added_later(tool, names, tmp_path):
    manifest = tmp_path / "MD5SUMS"
    harness = SensorHarness(ChecksumDiffSensor(task_id="s", manifest=manifest, changes=["added", "removed"]))
    for listed, keys in [(names, names), ([*names, "README"], ["README"])]:
        manifest.write_bytes(checksums(tool, tmp_path, listed)[0])
        assert sorted(item["partition_key"] for item in harness.poke()) == sorted(keys)
        harness.finish()
