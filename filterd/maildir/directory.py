"""Access to a mailbox that its user controls, by a daemon that may be root.

Every step goes through an open directory descriptor and follows no symlink, so nothing that the
user plants or swaps meanwhile leads out of the mailbox. New files get the mailbox's owner.
A failure or a refusal raises OSError.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Self

_MOST_SYMLINKS = 16


class Directory:
    """An open directory in a mailbox. `owner` is the status of the mailbox's root."""

    def __init__(self, fd: int, owner: os.stat_result) -> None:
        self.fd = fd
        self.owner = owner

    @classmethod
    def open_root(cls, root: Path) -> Self:
        """Symlinks on the way count only if root, this process's user or the owner made them."""
        fd, link_owners = _resolve(root.absolute())
        owner = os.fstat(fd)
        if link_owners - {0, os.geteuid(), owner.st_uid}:
            os.close(fd)
            raise PermissionError(errno.EPERM, "a user's symlink leads to another's folder")
        return cls(fd, owner)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.fd)

    def child(self, name: str) -> "Directory":
        """The directory of that name, or this one again for ""."""
        flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
        return Directory(os.open(name or ".", flags, dir_fd=self.fd), self.owner)

    def status(self, name: str) -> os.stat_result | None:
        try:
            return os.stat(name, dir_fd=self.fd, follow_symlinks=False)
        except FileNotFoundError:
            return None

    def make_child(self, name: str) -> None:
        with contextlib.suppress(FileExistsError):
            os.mkdir(name, 0o700, dir_fd=self.fd)
        with self.child(name) as child:
            # One of ours that is empty: new, or left half made by a crash.
            if os.fstat(child.fd).st_uid == os.geteuid() and not os.listdir(child.fd):
                self._hand_over(child.fd, 0o2777)

    def read(self, name: str) -> IO[bytes]:
        """Open a plain file that the mailbox's owner could read too."""
        # O_PATH opens nothing, so a FIFO or a device is seen for what it is and never touched.
        handle = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=self.fd)
        try:
            status = os.fstat(handle)
            if not stat.S_ISREG(status.st_mode):
                raise PermissionError(errno.EPERM, "not a plain file")
            if not self._is_owners_to_read(status):
                raise PermissionError(errno.EPERM, "not the mailbox owner's file")
            # Without O_NONBLOCK, a lease that the user holds on the file would stall the open.
            return open(os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK), "rb")
        finally:
            os.close(handle)

    def write(self, name: str, pieces: Iterable[bytes], mtime_ns: int | None = None) -> None:
        """Create a file, durably. It is there whole or not at all, unless the process dies."""
        fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self.fd)
        try:
            with open(fd, "wb") as file:
                self._hand_over(fd, 0o666)
                file.writelines(pieces)
                file.flush()
                if mtime_ns is not None:
                    os.utime(fd, ns=(mtime_ns, mtime_ns))
                if file.tell():
                    os.fsync(fd)
        except BaseException:
            self.remove(name)
            raise

    def move(self, name: str, target: "Directory", new_name: str) -> None:
        os.rename(name, new_name, src_dir_fd=self.fd, dst_dir_fd=target.fd)
        os.fsync(target.fd)

    def remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name, dir_fd=self.fd)

    def _is_owners_to_read(self, status: os.stat_result) -> bool:
        """False for a hard link to somebody else's secret."""
        return bool(
            status.st_uid == self.owner.st_uid
            or status.st_mode & stat.S_IROTH
            or (status.st_gid == self.owner.st_gid and status.st_mode & stat.S_IRGRP)
        )

    def _hand_over(self, fd: int, mode_mask: int) -> None:
        """Dovecot too takes the permissions of new files from the mailbox's root."""
        os.fchmod(fd, self.owner.st_mode & mode_mask)
        # Only root may give files away. Another user reaches the mailbox through its group.
        with contextlib.suppress(PermissionError):
            os.fchown(fd, -1, self.owner.st_gid)
            os.fchown(fd, self.owner.st_uid, -1)


def _resolve(path: Path) -> tuple[int, set[int]]:
    """Open a directory one step at a time, noting who owns each symlink on the way."""
    steps = list(reversed(path.parts))
    link_owners: list[int] = []
    here = os.open("/", os.O_PATH)
    try:
        while steps:
            found = os.open(steps.pop(), os.O_PATH | os.O_NOFOLLOW, dir_fd=here)
            try:
                status = os.fstat(found)
                if stat.S_ISLNK(status.st_mode):
                    link_owners.append(status.st_uid)
                    steps += reversed(Path(os.readlink("", dir_fd=found)).parts)
                else:
                    here, found = found, here
            finally:
                os.close(found)
            if len(link_owners) > _MOST_SYMLINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        return os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=here), set(link_owners)
    finally:
        os.close(here)
