"""A conda channel on loopback with tiny packages, so that real pixi can solve and install in about a second."""

import hashlib
import io
import json
import sys
import tarfile

from rattler import Subdir

from tests.support.http import Answer, Server

#: Stands in for a package of Python, whose download and installation take long.
PYTHON = {"bin/python": f'#!/bin/sh\nexec "{sys.executable}" "$@"\n'}


class Channel(Server):
    """Serves ``{name: {path: text}}`` at ``self.channel``, to those who send ``authorization`` if it is given."""

    def __init__(self, packages, *, path="/channel", authorization=None):
        super().__init__()
        self.channel, self.authorization = self.url + path, authorization
        here, records = str(Subdir.current()), {}
        for name, files in packages.items():
            version = "{}.{}.0".format(*sys.version_info)
            index = {"name": name, "version": version, "build": f"h{self.port}", "build_number": 0, "subdir": here}
            archive, file = _archive(index, files), f"{name}-{version}-h{self.port}.tar.bz2"
            records[file] = index | {"depends": [], "sha256": hashlib.sha256(archive).hexdigest(), "size": len(archive)}
            self.guard(f"{path}/{here}/{file}", archive)
        for subdir, listed in ((here, records), ("noarch", {})):
            self.guard(f"{path}/{subdir}/repodata.json", {"info": {"subdir": subdir}, "packages": listed})

    def guard(self, path, answer):
        def route(request):
            allowed = self.authorization in (None, request.headers.get("Authorization"))
            return answer if allowed else Answer(status=401)

        self.routes[path] = route

    def do_not_answer(self, answer):
        self.routes.update(dict.fromkeys(self.routes, answer))


def _archive(index, files):
    paths = [{"_path": path, "path_type": "hardlink"} for path in files]
    info = {"info/index.json": json.dumps(index), "info/paths.json": json.dumps({"paths": paths, "paths_version": 1})}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:bz2") as archive:
        for path, text in (info | files).items():
            member = tarfile.TarInfo(path)
            member.size, member.mode = len(text.encode()), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()
