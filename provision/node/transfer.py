"""A file or folder as a stream, for `glmctl cp`. The operator's side runs this same code.

A stream is a JSON line for each entry, depth first, and a last one that says it is whole. A file's
content follows its line in counted chunks, so it may grow or shrink while it is read, as a live
log does. Unlike tar, it has no way to express an owner, a hard link or a device.
"""

import errno
import json
import os
import stat
import struct
import sys
import threading
from contextlib import suppress
from typing import IO, Iterator, List, NamedTuple, Optional, Tuple

from . import accounts
from .files import HOST, Json, decode, encode, read_json

CHUNK_BYTES = 1 << 18
MAX_DEPTH = 100
_COUNT = struct.Struct("!i")
_UNREADABLE = -1  # in place of a count: the file is to be dropped
_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_FULL = (errno.ENOSPC, errno.EDQUOT)


class Refused(Exception):
    """The copy cannot begin, or cannot go on."""


class Place(NamedTuple):
    """Where a copy goes. The user chose `base`; no link among the `names` is followed."""

    base: bytes
    names: List[bytes]

    @property
    def path(self) -> bytes:
        return os.path.normpath(os.path.join(self.base, *self.names))


def line(message: Json) -> bytes:
    return json.dumps(message).encode() + b"\n"


def read_line(stream: IO[bytes]) -> Json:
    data = stream.readline(CHUNK_BYTES)
    if not data.endswith(b"\n"):
        raise EOFError("the transfer was cut off")
    with suppress(ValueError, RecursionError):
        message = json.loads(data.decode())
        if isinstance(message, dict):
            return message
    raise Refused("the stream is damaged")


def shown(path: bytes) -> str:
    """Safe to print: a name may hold anything, escape codes too."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in decode(path))


def is_folder(source: bytes) -> bool:
    """Refuses a source that cannot be copied. A link that the user names is followed."""
    try:
        mode = os.stat(source).st_mode
    except (FileNotFoundError, NotADirectoryError):
        raise Refused("{} does not exist".format(shown(source))) from None
    except OSError as error:
        raise Refused("{} cannot be read: {}".format(shown(source), error.strerror)) from None
    if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
        raise Refused("{} is neither a file nor a folder".format(shown(source)))
    if not os.access(source, os.R_OK):
        raise Refused("{} cannot be read by this user".format(shown(source)))
    return stat.S_ISDIR(mode)


def name_of(source: bytes) -> bytes:
    """What the copy is called inside a folder; `.` stands for that folder itself."""
    name = os.path.basename(source.rstrip(b"/"))
    return b"." if name in (b"", b"..") else name


def place_for(target: bytes, name: bytes, folder: bool) -> Place:
    """As `cp -r`: into the target if that is a folder, else under the target's name."""
    if os.path.isdir(target):
        return checked(Place(os.path.realpath(target), [name]), folder)
    if not folder and target.endswith((b"/", b"/.")):
        raise Refused("the folder {} does not exist".format(shown(target)))
    if os.path.islink(target) and not os.path.isfile(target):
        raise Refused("{} is a link to no file or folder".format(shown(target)))
    base, name = os.path.split(os.path.realpath(target))
    return checked(Place(base, [name]), folder)


def checked(place: Place, folder: bool) -> Place:
    if not os.path.isdir(place.base):
        raise Refused("the folder {} does not exist".format(shown(place.base)))
    path = written = place.base
    for number, name in enumerate(place.names, 1):
        path = os.path.join(path, name)
        if not os.path.lexists(path):
            break
        wants_folder = folder or number < len(place.names)
        obstacle = _obstacle(os.lstat(path).st_mode, wants_folder)
        if obstacle:
            raise Refused("{}: {}".format(shown(path), obstacle))
        if wants_folder:
            written = path
    if not os.access(written, os.W_OK | os.X_OK):
        raise Refused("{} cannot be written by this user".format(shown(written)))
    return place


def _obstacle(mode: int, wants_folder: bool) -> Optional[str]:
    kinds = {stat.S_IFDIR: "folder", stat.S_IFREG: "file", stat.S_IFLNK: "link"}
    kind = kinds.get(stat.S_IFMT(mode), "special file")
    fits = kind == "folder" if wants_folder else kind in ("file", "link")
    return None if fits else "a {} is in the way".format(kind)


def pack(source: bytes, dry_run: bool = False) -> Iterator[bytes]:
    yield from _entries(os.path.realpath(source), [], dry_run)
    yield line({"kind": "end"})


def _entries(path: bytes, names: List[bytes], dry_run: bool) -> Iterator[bytes]:
    entry: Json = {"name": decode(b"/".join(names))}
    try:
        found = os.lstat(path)
        entry.update(mode=stat.S_IMODE(found.st_mode), mtime=found.st_mtime_ns)
        if len(names) > MAX_DEPTH:
            raise OSError(errno.ELOOP, "folders are nested too deeply")
        if stat.S_ISDIR(found.st_mode):
            children = sorted(os.listdir(path))
            yield line(dict(entry, kind="folder"))
            for child in children:
                yield from _entries(os.path.join(path, child), [*names, child], dry_run)
        elif stat.S_ISLNK(found.st_mode):
            yield line(dict(entry, kind="link", to=decode(os.readlink(path))))
        elif stat.S_ISREG(found.st_mode):
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                yield line(dict(entry, kind="file", size=found.st_size))
                if not dry_run:
                    yield from _counted(file, found.st_size)
        else:
            yield line(dict(entry, kind="special"))
    except OSError as error:
        yield line(dict(entry, kind="unreadable", why=error.strerror))


def _counted(file: IO[bytes], size: int) -> Iterator[bytes]:
    left = size or sys.maxsize  # files under /proc claim to be empty
    try:
        while left:
            data = file.read(min(left, CHUNK_BYTES))
            if not data:
                break
            left -= len(data)
            yield _COUNT.pack(len(data)) + data
    except OSError:
        yield _COUNT.pack(_UNREADABLE)
    else:
        yield _COUNT.pack(0)


class Unpacker:
    """Trusts nothing in the stream: each step goes through an open folder, and follows no link."""

    def __init__(self, stream: IO[bytes], place: Place, dry_run: bool = False) -> None:
        self._stream, self._place, self._dry_run = stream, place, dry_run
        # The folders from the top down to the present one; None for one that is not written.
        self._open: List[Tuple[List[bytes], Optional[int], int]] = []
        self._links: List[Tuple[List[bytes], bytes]] = []
        self._files = self._bytes = 0
        self._skipped: List[str] = []
        self._failed: List[str] = []

    def unpack(self, folder: bool) -> Json:
        """Returns what was copied, what was skipped on purpose, and what failed."""
        try:
            self._top(read_line(self._stream), folder)
            for entry in iter(lambda: read_line(self._stream), {"kind": "end"}):
                self._inner(entry)
            self._leave(0)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise Refused("the stream is damaged") from None
        finally:
            for _, descriptor, _ in self._open:
                if descriptor is not None:
                    os.close(descriptor)
            self._drop_links_that_lead_out()
        return {
            "files": self._files,
            "bytes": self._bytes,
            "skipped": self._skipped,
            "failed": self._failed,
        }

    def _top(self, entry: Json, folder: bool) -> None:
        if entry["name"] or entry["kind"] not in ("folder" if folder else "file", "unreadable"):
            raise Refused("the stream holds something else than was asked for")
        if self._dry_run:
            return self._take(entry, [], None, b"")
        parent = os.open(self._place.base, _FOLDER)
        try:
            for name in self._place.names[:-1]:
                outer, parent = parent, _enter(parent, name, 0o777)
                os.close(outer)
            return self._take(entry, [], parent, self._place.names[-1])
        except OSError as error:
            if error.errno is None:
                raise  # the stream's own
            raise Refused("{}: {}".format(shown(self._place.path), error.strerror)) from None
        finally:
            os.close(parent)

    def _inner(self, entry: Json) -> None:
        path = encode(str(entry["name"]))
        names = path.split(b"/")
        depth = len(names)
        is_plain = b"\0" not in path and not {b"", b".", b".."} & set(names)
        if not is_plain or depth > len(self._open) or self._open[depth - 1][0] != names[:-1]:
            raise Refused("the name `{}` is not inside the folder being copied".format(shown(path)))
        self._leave(depth)
        self._take(entry, names, self._open[-1][1], names[-1])

    def _leave(self, depth: int) -> None:
        while len(self._open) > depth:
            _, descriptor, mtime = self._open.pop()
            if descriptor is not None:
                with suppress(OSError):  # it may be another's
                    os.utime(".", ns=(mtime, mtime), dir_fd=descriptor)
                os.close(descriptor)

    def _take(self, entry: Json, names: List[bytes], parent: Optional[int], name: bytes) -> None:
        kind = entry["kind"]
        if kind == "folder":
            descriptor, mtime = None, int(entry["mtime"])
            try:
                if parent is not None:
                    descriptor = _enter(parent, name, entry["mode"] & 0o777 | 0o700)
            except OSError as error:
                self._fail(names, error)
            self._open.append((names, descriptor, mtime))
        elif kind == "file" and self._dry_run:
            self._files += 1
            self._bytes += int(entry["size"])
        elif kind == "file":
            self._file(entry, names, parent, name)
        elif kind == "link":
            self._link(encode(str(entry["to"])), names, parent)
        elif kind == "unreadable":
            self._failed.append(self._note(names, shown(encode(str(entry["why"])))))
        else:
            self._skipped.append(self._note(names, "it is neither a file nor a folder"))

    def _file(self, entry: Json, names: List[bytes], parent: Optional[int], name: bytes) -> None:
        chunks, scratch = self._chunks(), _scratch_name()
        if parent is not None:
            try:
                _check_replaceable(parent, name)
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with open(os.open(scratch, flags, entry["mode"] & 0o777, dir_fd=parent), "wb") as f:
                    size = sum(map(f.write, chunks))
                with suppress(PermissionError):  # some mounts keep their own times
                    times = (entry["mtime"], entry["mtime"])
                    os.utime(scratch, ns=times, dir_fd=parent, follow_symlinks=False)
                os.rename(scratch, name, src_dir_fd=parent, dst_dir_fd=parent)
                self._files += 1
                self._bytes += size
            except OSError as error:
                self._fail(names, error)
            finally:
                with suppress(OSError):
                    os.unlink(scratch, dir_fd=parent)
        with suppress(OSError):
            for _ in chunks:  # what was not written
                pass

    def _chunks(self) -> Iterator[bytes]:
        while True:
            (count,) = _COUNT.unpack(self._exactly(_COUNT.size))
            if count == 0:
                return
            if count == _UNREADABLE:
                raise OSError(errno.EIO, "it could not be read to its end")
            if not 0 < count <= CHUNK_BYTES:
                raise Refused("the stream is damaged")
            yield self._exactly(count)

    def _exactly(self, count: int) -> bytes:
        with suppress(OSError):  # else it would pass for this one file's trouble
            data = self._stream.read(count)
            if len(data) == count:
                return data
        raise EOFError("the transfer was cut off")

    def _link(self, to: bytes, names: List[bytes], parent: Optional[int]) -> None:
        steps = [step for step in to.split(b"/") if step not in (b"", b".")]
        ups = steps.count(b"..")
        # A `..` after a name could climb from wherever another link leads.
        if to.startswith(b"/") or ups >= len(names) or b".." in steps[ups:]:
            self._skip_link(names, to)
        elif parent is not None:
            scratch = _scratch_name()
            try:
                _check_replaceable(parent, names[-1])
                os.symlink(to, scratch, dir_fd=parent)
                os.rename(scratch, names[-1], src_dir_fd=parent, dst_dir_fd=parent)
                self._links.append((names, to))
            except OSError as error:
                self._fail(names, error)
            finally:
                with suppress(OSError):
                    os.unlink(scratch, dir_fd=parent)

    def _drop_links_that_lead_out(self) -> None:
        """By way of a link that was in the target before. Only the finished tree can tell."""
        top = os.path.join(self._place.path, b"")
        for names, to in self._links:
            path = os.path.join(top, *names)
            if not os.path.join(os.path.realpath(path), b"").startswith(top):
                with suppress(FileNotFoundError):
                    os.unlink(path)
                self._skip_link(names, to)

    def _skip_link(self, names: List[bytes], to: bytes) -> None:
        self._skipped.append(self._note(names, "its link to {} may lead out".format(shown(to))))

    def _fail(self, names: List[bytes], error: OSError) -> None:
        note = self._note(names, str(error.strerror))
        if error.errno in _FULL:
            raise Refused(note)
        self._failed.append(note)

    def _note(self, names: List[bytes], why: str) -> str:
        return "{}: {}".format(shown(b"/".join(names) or self._place.names[-1]), why)


def _scratch_name() -> bytes:
    return ".glmctl-{}.part".format(os.urandom(8).hex()).encode()


def _enter(parent: int, name: bytes, mode: int) -> int:
    with suppress(FileExistsError):
        os.mkdir(name, mode, dir_fd=parent)
    obstacle = _obstacle(os.lstat(name, dir_fd=parent).st_mode, wants_folder=True)
    if obstacle:
        raise OSError(errno.EEXIST, obstacle)
    return os.open(name, _FOLDER, dir_fd=parent)


def _check_replaceable(parent: int, name: bytes) -> None:
    with suppress(FileNotFoundError):
        obstacle = _obstacle(os.lstat(name, dir_fd=parent).st_mode, wants_folder=False)
        if obstacle:
            raise OSError(errno.EEXIST, obstacle)


def transfer() -> None:
    """Answers one request. A sender hears where its copy would go before it sends anything."""
    source, sink = sys.stdin.buffer, sys.stdout.buffer
    account = accounts.caller()
    workdir = os.fsencode(read_json(HOST)["workdir"])
    accounts.enrol(account)
    accounts.assume(account)
    try:
        request = read_line(source)
        path = encode(request["path"])
        if path.partition(b"/")[0] == b"~":
            path = os.fsencode(accounts.home_of(account)) + path[1:]
        path = os.path.join(workdir, path)
        if request["call"] == "get":
            sink.write(line({"folder": is_folder(path)}))
            sink.flush()
            threading.Thread(target=_end_when_abandoned, daemon=True).start()
            sink.writelines(pack(path, request["dry_run"]))
        else:
            place = place_for(path, encode(request["name"]), request["folder"])
            sink.write(line({"path": shown(place.path)}))
            sink.flush()
            sink.write(line(Unpacker(source, place, request["dry_run"]).unpack(request["folder"])))
    except (Refused, EOFError) as error:
        sink.write(line({"error": str(error)}))
    sink.flush()


def _end_when_abandoned() -> None:
    """Docker leaves a command running when its caller goes, but closes its input."""
    while os.read(0, 4096):
        pass
    os._exit(1)
