"""The stored files say nothing of the machine that made them."""

import io
import pickle
import re
import zipfile
from pathlib import Path

FILES = sorted(
    path for path in Path(__file__).parent.glob("format_*/**/*") if path.is_file() and "__pycache__" not in path.parts
)


def paths_in(data):
    if data.startswith(b"PK") and zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return [path for member in archive.namelist() for path in paths_in(archive.read(member))]
    return re.findall(rb"(?:/[\w.-]+){2,}|[\w-]+\.py\b", data)


def test_no_stored_file_holds_a_path():
    assert {path.suffix for path in FILES} >= {".pickle", ".pt", ".pt2"}
    assert {path.name: found for path in FILES if (found := paths_in(path.read_bytes()))} == {}


def test_a_path_is_found_even_in_an_archive_within_an_archive():
    data = pickle.dumps("/somewhere/private")
    for _ in range(2):
        with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("member", data)
        data = file.getvalue()
    assert paths_in(data) == [b"/somewhere/private"]
