"""The lab's one container image, made from Debian's static busybox and nginx, and the machine's Python."""

import hashlib
import io
import json
import platform
import re
import subprocess
import tarfile
from pathlib import Path

from .. import debian

NAME = "lab.invalid/app:1"
SANDBOX = "lab.invalid/pause:1"
PYTHON = "/usr/bin/python3"
# Prints the files of the standard library that `python3 -m http.server` loads.
MODULES = """
import argparse, contextlib, encodings.idna, http.server, linecache, locale, os, runpy, sys, traceback
argparse.ArgumentParser().parse_args([])
files = (getattr(module, name, None) for module in sys.modules.values() for name in ("__file__", "__cached__"))
print(*(file for file in files if file and os.path.exists(file)), sep="\\n")
"""


def build(path: Path) -> None:
    """Write the image in the format of `docker save`."""
    layer = _build_layer()
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"Env": ["PATH=/bin:/usr/bin:/usr/sbin"], "Cmd": ["sleep", "infinity"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [NAME, SANDBOX], "Layers": ["layer.tar"]}]
    with tarfile.open(path, "w") as archive:
        _add(archive, "layer.tar", layer)
        _add(archive, "config.json", json.dumps(config).encode())
        _add(archive, "manifest.json", json.dumps(manifest).encode())


def _build_layer() -> bytes:
    busybox = debian.NETWORK.root / "usr/bin/busybox"
    applets = set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox"}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        _add(archive, "bin", type=tarfile.DIRTYPE)
        _add(archive, "tmp", type=tarfile.DIRTYPE, mode=0o1777)
        _add(archive, "bin/busybox", busybox.read_bytes())
        for applet in sorted(applets):
            _add(archive, f"bin/{applet}", type=tarfile.SYMTYPE, linkname="busybox")
        for directory in ("etc", "var/lib/nginx", "var/log/nginx"):
            _add(archive, directory, type=tarfile.DIRTYPE)
        _add(archive, "etc/passwd", b"root:x:0:0::/:/bin/sh\n")
        _add(archive, "etc/group", b"root:x:0:\n")
        for file in _list_server_files():
            name = file.removeprefix(str(debian.RUNTIME.root)).lstrip("/")
            # A compiled module is used only if the mtime of its source matches.
            _add(archive, name, Path(file).read_bytes(), mtime=int(Path(file).stat().st_mtime))
    return buffer.getvalue()


def _list_server_files() -> list[str]:
    modules = subprocess.check_output([PYTHON, "-I", "-S", "-c", MODULES], text=True).split()
    programs = [
        str(debian.RUNTIME.root / "usr/sbin/nginx"),
        PYTHON,
        *(module for module in modules if module.endswith(".so")),
    ]
    environment = {"LD_LIBRARY_PATH": str(debian.RUNTIME.library_directory)}
    libraries = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *programs], env=environment, text=True))
    return sorted({*programs, *modules, *libraries})


def _add(archive: tarfile.TarFile, name: str, content: bytes = b"", **attributes: object) -> None:
    entry = tarfile.TarInfo(name)
    for key, value in {"size": len(content), "mode": 0o755, **attributes}.items():
        setattr(entry, key, value)
    archive.addfile(entry, io.BytesIO(content))
