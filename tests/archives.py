"""Writes archives for the tests."""

import io
import json
import tarfile
import zipfile


def members_of(folder, top=""):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {top + path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def pack(members, path, *, format=tarfile.PAX_FORMAT, compression=zipfile.ZIP_STORED):
    """A tar or a zip of a folder, or of a mapping from names to bytes, text or JSON objects."""
    members = members if isinstance(members, dict) else members_of(members)
    members = {name: _as_bytes(content) for name, content in members.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path, "w", compression) as archive:
            for name, data in members.items():
                archive.writestr(name, data)
        return path
    with tarfile.open(path, "w", format=format) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def _as_bytes(content):
    content = json.dumps(content) if isinstance(content, dict) else content
    return content.encode() if isinstance(content, str) else content
