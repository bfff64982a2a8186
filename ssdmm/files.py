"""Where outputs and caches go, and how they are written."""

import os
import shutil
import signal
import stat
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs

from ssdmm.errors import InputError

type PathLike = str | os.PathLike[str]

_ACCESS_LIST = "system.posix_acl_access"
_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_unfinished: set[Path] = set()


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which replaces ``path`` once written whole.

    A file that is replaced keeps its permissions, and until then only the owner can read the new
    content. An error, Ctrl-C or SIGTERM leaves nothing behind. On Linux the content has no name
    until it is whole, so not even a hard kill leaves a part of it.
    """
    target = Path(path).resolve()
    if Path(path).exists() and not Path(path).is_file():
        raise InputError(f"{path} is a folder or a device. Give the name of a file to write.")
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    mode = 0o600 if target.exists() else 0o666
    with _temporary(scratch), ExitStack() as stack:
        try:
            descriptor, link = stack.enter_context(_nameless(scratch, mode))
        except OSError:
            scratch.touch(mode, exist_ok=False)
            yield scratch
        else:
            yield link
            try:  # Only with a folder's descriptor does every Python call linkat, which follows.
                os.link(link, scratch, src_dir_fd=descriptor, follow_symlinks=True)
            except OSError:
                scratch.touch(mode, exist_ok=False)
                shutil.copyfile(link, scratch)
        if target.exists():
            _copy_permissions(target, scratch)
        scratch.replace(target)


def cache_folder(name: str) -> Path:
    """Return a folder under ``SSDMM_CACHE``, by default the user's cache folder.

    Raises ``OSError`` where there is none and none can be made.
    """
    if not (root := os.environ.get("SSDMM_CACHE", "")):
        with suppress(RuntimeError, KeyError):
            root = platformdirs.user_cache_dir("ssdmm")
        if not os.path.isabs(root):  # "~" is left as it is for a user with no home.
            raise FileNotFoundError("There is no home folder. Set SSDMM_CACHE to a folder.")
    folder = Path(root) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def _nameless(scratch: Path, mode: int) -> Iterator[tuple[int, Path]]:
    """Open a file that no folder lists (``O_TMPFILE`` in open(2)), on the disk of ``scratch``.

    Writers tell the format from a suffix, so they reach it by a link in the temporary folder.
    """
    if not hasattr(os, "O_TMPFILE"):
        raise OSError("Only Linux has files without a name.")
    descriptor = os.open(scratch.parent, os.O_TMPFILE | os.O_RDWR, mode)
    try:
        with _temporary(Path(tempfile.gettempdir(), f"ssdmm{scratch.name}")) as link:
            link.symlink_to(f"/proc/self/fd/{descriptor}")
            link.open("r+b").close()
            yield descriptor, link
    finally:
        os.close(descriptor)


@contextmanager
def _temporary(path: Path) -> Iterator[Path]:
    """Remove ``path`` afterwards, even if a signal that the program does not handle ends it."""
    main = threading.current_thread() is threading.main_thread()
    taken = [number for number in _ENDINGS if main and signal.getsignal(number) == signal.SIG_DFL]
    _unfinished.add(path)
    try:
        for number in taken:
            signal.signal(number, _tidy_and_end)
        yield path
    finally:
        path.unlink(missing_ok=True)
        _unfinished.discard(path)
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def _tidy_and_end(number: int, frame: object) -> None:
    for path in list(_unfinished):
        with suppress(OSError):
            path.unlink()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _copy_permissions(old: Path, new: Path) -> None:
    status = old.stat()
    mode = stat.S_IMODE(status.st_mode)
    if hasattr(os, "chown"):
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(new, owner, group)
    if new.stat().st_gid != status.st_gid:
        mode &= ~stat.S_IRWXG  # The old group's rights must not pass to another.
    elif hasattr(os, "getxattr"):
        with suppress(OSError):
            os.setxattr(new, _ACCESS_LIST, os.getxattr(old, _ACCESS_LIST))
    with suppress(PermissionError):  # FAT and some network disks have no permissions to set.
        new.chmod(mode)
