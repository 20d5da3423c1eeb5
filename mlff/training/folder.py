"""A run's folder: what it holds, and whether it is ours to write in."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import MlffError
from ..models.model import MODEL_FILE
from .config import read_run_config, write_run_config
from .settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.toml"

    @property
    def model(self) -> Path:
        return self.path / MODEL_FILE

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.json"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def split(self) -> Path:
        return self.checkpoints / "split.safetensors"

    @property
    def ancestry(self) -> Path:
        return self.checkpoints / "ancestry.safetensors"

    @property
    def best(self) -> Path:
        """By validation."""
        return self.checkpoints / "best.safetensors"

    @property
    def validations(self) -> Path:
        return self.checkpoints / "validation.json"

    def set_aside(self, step: int) -> None:
        """Makes room for a longer run's model. Galleries may depend on the one that is there."""
        moves = {
            x: x.with_stem(f"{x.stem}-step-{step}")
            for x in (self.model, self.metrics)
            if x.exists()
        }
        for target in filter(Path.exists, moves.values()):
            raise MlffError(f"{target}: this would be replaced; move it")
        for path, target in moves.items():
            path.rename(target)
            log.info("The run's earlier %s is now %s.", path.name, target)
        if self.model in moves:
            log.warning(
                "Its threshold and galleries go with that earlier model. The new one will need "
                "`mlff calibrate`, and a gallery of its own."
            )

    def checkpoint(self, step: int) -> Path:
        return self.checkpoints / f"step-{step:012}"

    def all_checkpoints(self) -> list[Path]:
        """From the oldest to the latest."""
        return sorted(self.checkpoints.glob("step-" + "[0-9]" * 12))

    def latest(self) -> Path | None:
        return max(self.all_checkpoints(), default=None)

    @contextmanager
    def claimed(self, settings: Settings, resume: bool) -> Iterator[None]:
        """Locks the folder, makes sure that nothing in it will be lost, and records a new run's
        settings at once. If they turn out to be unusable, the folder is left free."""
        self.path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(self.path / ".lock", blocking=False))
            except Timeout:
                raise MlffError(
                    f"{self.path}: another process is training into this folder"
                ) from None
            if is_new := self._check(resume):
                write_run_config(self.config, settings)
            try:
                yield
            except (MlffError, OSError):
                if is_new and not self.latest():
                    with suppress(OSError):
                        self.split.unlink(missing_ok=True)
                        if self.checkpoints.exists():
                            self.checkpoints.rmdir()
                        self.config.unlink()
                raise

    def _check(self, resume: bool) -> bool:
        """Returns whether the folder holds no run."""
        ours, checkpoint = read_run_config(self.config) is not None, self.latest()
        if self.model.exists() and not (resume and checkpoint):
            raise MlffError(
                f"{self.path}: this folder holds a finished run; name another with --out"
            )
        if ours and not resume:
            raise MlffError(
                f"{self.path}: this folder holds a run; continue it with --resume, or name another"
            )
        if checkpoint and not self.config.exists():
            raise MlffError(f"{self.config}: this is missing, so the run's settings are unknown")
        foreign = [] if checkpoint and ours else [self.metrics]
        if not ours:
            foreign += [self.config, *self.checkpoints.glob("*")]
        for path in filter(Path.exists, foreign):
            raise MlffError(
                f"{path}: this is not from an MLFF run here, and would be replaced; move it, or "
                "name another folder with --out"
            )
        return not ours
