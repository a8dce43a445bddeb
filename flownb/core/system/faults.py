"""The error messages that recordings and session stores share, each with its remedy."""

from __future__ import annotations

from dataclasses import dataclass
from errno import ENOLCK, ENOSYS, EOPNOTSUPP

from flownb.core.errors import FlownbError

# SQLite reports a disk without locks as an I/O error or as a lock that never ends, so those errors say this too.
_LOCAL_DISK = "If it is on a network drive, a UNC path or DBFS, choose a path on this machine's own disk."


@dataclass(frozen=True, slots=True)
class Faults:
    """Builds the errors of one store."""

    # Its path or URL, with no password.
    name: str
    # "recording" or "session store", and the `flownb` command that looks after one.
    kind: str
    command: str
    error: type[FlownbError]
    # The latest format that this flownb reads.
    version: int

    def unusable(self, reason: object, advice: str) -> FlownbError:
        return self.error(f"The {self.kind} {self.name} cannot be used: {reason}. {advice}")

    def of_the_disk(self, error: Exception) -> FlownbError:
        if getattr(error, "errno", None) in (ENOLCK, ENOSYS, EOPNOTSUPP):
            return self.without_locks()
        advice = "If the disk is full, free some space; if the folder is read-only, choose another place."
        return self.unusable(getattr(error, "strerror", None) or error, f"{advice} {_LOCAL_DISK}")

    def without_locks(self) -> FlownbError:
        return self.unusable("its disk lacks the file locks or the writes in place that it needs", _LOCAL_DISK)

    def damaged(self, reason: object) -> FlownbError:
        return self.error(
            f"{self.name} is damaged or is not a flownb {self.kind}: {reason}. It was left as it is. "
            "Restore it from a copy, or move it away to start a new one."
        )

    def locked(self, seconds: float) -> FlownbError:
        return self.unusable(
            f"another program has kept it locked for {seconds:g} seconds",
            f"End that program's transaction, as by closing a database browser, then try again. {_LOCAL_DISK}",
        )

    def gone(self) -> FlownbError:
        return self.unusable(
            "it was deleted or replaced while in use",
            "Put it back if you can. Otherwise a new one is started, which knows of no effect that has happened.",
        )

    def without_log(self) -> FlownbError:
        return self.unusable(
            "it was copied without its `-wal` file, which holds the latest writes",
            f"Put that file beside it, or copy the original with `flownb {self.command} copy`. If both are lost, "
            "that command with --force saves what is here, but effects that have happened may then be repeated.",
        )

    def check_version(self, version: object) -> None:
        if not isinstance(version, int) or version < 1:
            raise self.damaged("it has no format version")
        if version > self.version:
            raise self.error(
                f"The {self.kind} {self.name} is from a newer flownb (format version {version}; this one reads up to "
                f"{self.version}). It was left as it is. Upgrade flownb."
            )
