"""The loop over steps: progress, loss curves, checkpoints, and stopping cleanly."""

import importlib.util
import logging
import math
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from ..devices import send
from ..errors import MlffError
from ..files import utf8_name
from .trainer import Trainer

log = logging.getLogger(__name__)

GPU_ROUND = 10  # steps between readings of the loss


class Stopped(KeyboardInterrupt):
    """A signal asked the run to stop, and it has written a checkpoint."""


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """SIGTERM and Ctrl-C set the event. A second Ctrl-C stops at once."""
    asked = threading.Event()

    def handle(number: int, _: object) -> None:
        if asked.is_set() and number == signal.SIGINT and not torch.distributed.is_initialized():
            raise KeyboardInterrupt
        asked.set()

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:
                stack.callback(signal.signal, number, signal.signal(number, handle))
        yield asked


@contextmanager
def _reporter(
    run: Path, trainer: Trainer, first: int
) -> Iterator[Callable[[int, float, str], None]]:
    leads = not trainer.cluster.rank
    shown = leads and log.isEnabledFor(logging.INFO)
    with ExitStack() as stack:
        bar = stack.enter_context(
            tqdm(total=trainer.steps, initial=first, unit="step", disable=not shown, mininterval=1)
        )
        curves = None
        if leads and importlib.util.find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            folder = f"{stack.enter_context(utf8_name(run))}/tensorboard"
            curves = stack.enter_context(SummaryWriter(folder, purge_step=first + 1))

        def report(done: int, value: float, name: str) -> None:
            if curves:
                curves.add_scalar(name, value, done)
            if name != "loss":
                return
            bar.set_postfix(
                epoch=math.ceil(done / trainer.steps_per_epoch), loss=f"{value:.3f}", refresh=False
            )
            bar.update(done - bar.n)
            if curves:
                curves.add_scalar("learning rate", trainer.learning_rate(done - 1), done)

        yield report


def _is_finite(trainer: Trainer) -> bool:
    """Whether the weights and optimiser state of every process are."""
    state = trainer.replicated_state() | trainer.sharded_state()
    zero_or_nan = torch.stack([x.sum() * 0.0 for x in state.values()]).sum()
    return bool(trainer.cluster.sum(zero_or_nan).isfinite())


def _read_later(values: Tensor) -> Callable[[], list[float]]:
    """Starts a copy to the host, and returns the function that gets it."""
    if not values.is_cuda:
        return values.tolist
    copy, copied = values.to("cpu", non_blocking=True), torch.cuda.Event()
    copied.record(torch.cuda.current_stream(values.device))

    def read() -> list[float]:
        copied.synchronize()
        return copy.tolist()

    return read


def _check_finite(finite: bool, done: int) -> None:
    if not finite:
        raise MlffError(
            f"the loss or weights stopped being finite by step {done}; the last checkpoint, "
            "if there is one, is intact. Try a lower --learning-rate or --precision float32"
        )


def run_steps(
    run: Path,
    trainer: Trainer,
    first: int,
    batches: Iterator[tuple[Tensor, Tensor]],
    save: Callable[[int], None],
    between_steps: Callable[[], None],
    validate: Callable[[int], float | None] | None = None,
) -> None:
    """Trains from step `first` to the end. `save(steps done)` writes a checkpoint, and
    `validate(steps done)` follows one; it gives a score on the first process."""
    marks = trainer.validation_steps() if validate else {trainer.steps}
    cluster, saved_at, losses = trainer.cluster, time.monotonic(), []
    # A GPU's losses are read a round late, when it has long since computed them.
    every, lag = (1, 0) if cluster.device.type == "cpu" else (GPU_ROUND, 1)
    unread: deque[tuple[int, Callable[[], list[float]]]] = deque()

    with stop_requests() as asked, _reporter(run, trainer, first) as report:
        for done, batch in enumerate(batches, first + 1):
            between_steps()
            losses.append(trainer.step(done - 1, *batch))
            if done % every and done not in marks:
                continue
            late = time.monotonic() - saved_at >= trainer.settings.checkpoint_seconds
            wishes = send(torch.tensor([asked.is_set(), late], dtype=torch.float32), cluster.device)
            # Summed over the processes, so that all of them decide alike.
            news = cluster.sum(torch.cat([torch.stack(losses).mean()[None], wishes]))
            unread.append((done, _read_later(news)))
            losses.clear()
            stop, due = False, done in marks
            while len(unread) > (0 if stop or due else lag):
                step, read = unread.popleft()
                loss, stops, lates = read()
                _check_finite(math.isfinite(loss), step)
                report(step, loss, "loss")
                stop, due = stop or stops > 0, due or lates > 0
            if stop or due:
                _check_finite(_is_finite(trainer), done)
                save(done)
                if validate and done in marks and (score := validate(done)) is not None:
                    report(done, score, "validation")
                saved_at = time.monotonic()
            if stop and done < trainer.steps:
                raise Stopped(f"stopped after step {done} of {trainer.steps}; --resume continues")
