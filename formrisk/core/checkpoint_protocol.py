"""The interface through which a long-running job saves and restores checkpoints."""

from typing import Any, Protocol


class CheckpointStore(Protocol):
    """The checkpoint of one job. A resumed job must give byte-identical results to an uninterrupted one."""

    def load(self) -> Any | None: ...

    def is_due(self) -> bool:
        """Return whether enough time has elapsed to justify the cost of saving a checkpoint."""
        ...

    def save(self, value: Any) -> None: ...
