"""What runs in a worker process: its main loop, and its reports of what it is working on."""

import ctypes
import io
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

from zoo._processes import memory
from zoo_kit._process import report_to
from zoo_kit.errors import describe

RETURNED, RAISED, NOT_STARTED = "returned", "raised", "not started"
_LONGEST_SUBJECT = 4000


class Status(ctypes.Structure):
    """What a worker is doing, in memory that its parent can read even if it hangs or dies."""

    _fields_ = (
        ("value", ctypes.c_double),  # The `time.monotonic()` of the last progress.
        ("is_ready", ctypes.c_bool),
        ("is_waiting", ctypes.c_bool),  # For a store or a lock.
        ("subject", ctypes.c_char * (_LONGEST_SUBJECT + 1)),
    )


_own: Status | None = None


def working_on(subject: str) -> str:
    """Record what this worker is doing, restart its timeout, and return the subject as stored."""
    stored = subject.encode(errors="replace").replace(b"\0", b"")[-_LONGEST_SUBJECT:]
    if _own is not None:
        _own.value, _own.subject = time.monotonic(), stored
    return stored.decode(errors="replace")


def serve(
    function: Any, pipe: Connection, status: Status, counts_beats: bool, prints_to_stderr: bool
) -> None:
    """Call the function on each `(item,)` from the pipe, until an empty tuple comes.

    Only a forked process inherits the function. Another reads it from the pipe, so that a failure
    to unpickle it can be reported.
    """
    if prints_to_stderr:  # A command keeps its stdout for data, and so must its workers.
        sys.stdout = sys.stderr
    global _own
    _own = status
    report_to(status, counts_beats=counts_beats)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent stops its workers.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The parent's handler may save a checkpoint.
    torch.set_num_threads(1)
    # `cv2.setNumThreads` would import OpenCV, and can hang on the threads of a forked parent.
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    _end_with_parent()
    try:
        if function is None:
            function = pipe.recv()
    except Exception as error:
        pipe.send((NOT_STARTED, describe(error)))
        function = None
    with suppress(EOFError, ConnectionError):
        while message := pipe.recv():
            if function is None:
                continue  # Leaving with unread input would reset the pipe, and lose the message.
            working_on("")
            status.is_ready = True
            pipe.send_bytes(_answer(function, *message))


def _answer(function: Any, item: Any) -> bytes:
    try:
        file = io.BytesIO()
        _AnswerPickler(file).dump((RETURNED, function(item)))
        return file.getvalue()
    except Exception as error:
        note = f"In a worker process:\n{''.join(traceback.format_exception(error))}"
        try:
            sent = pickle.loads(pickle.dumps(error))
        except Exception:
            sent = RuntimeError(describe(error))
        sent.add_note(note)
        return pickle.dumps((RAISED, sent))


class _AnswerPickler(ForkingPickler):
    def reducer_override(self, value: Any) -> Any:
        return memory.reduced(value)


def _end_with_parent() -> None:
    """Have this process exit as soon as the process that asked for it is gone."""
    parent, parent_id = multiprocessing.parent_process(), os.getppid()

    def watch() -> None:
        # Under forkserver, the parent's id is the server's, which lives on. Under fork, other
        # children may hold open the pipe that `is_alive` watches. So both are needed.
        while parent is not None and parent.is_alive() and os.getppid() == parent_id:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
