"""Moves batches to a device, and normalises their clips there."""

from collections.abc import Callable, Iterator, MutableMapping
from contextlib import nullcontext
from copy import copy
from typing import Any

import torch
from torch.utils.data._utils.pin_memory import pin_memory

from zoo._clip.output import Unnormalised
from zoo._loader.fetch import Delivery
from zoo_core import OptionError


def checked_device(given: Any) -> torch.device:
    try:
        device = torch.device(given)
    except (RuntimeError, TypeError) as error:
        raise OptionError(f"device={given!r}: {error}") from None
    # Unlike `is_available`, counting does not start CUDA, which a later fork could not use.
    count = getattr(getattr(torch, device.type, None), "device_count", None)
    if count and device.type != "cpu" and count() <= (device.index or 0):
        raise OptionError(f"device={given!r}: torch finds {count()} of the kind {device.type}")
    return device


def pinner(device: torch.device | None) -> Callable[[Delivery], Delivery] | None:
    """A function that pins a batch, from any thread, or `None` if there is no accelerator."""
    module: Any = torch.get_device_module()
    if module is torch.cpu or not hasattr(module, "set_device") or not module.is_available():
        return None
    index = module.current_device() if device is None or device.index is None else device.index

    def pinned(delivery: Delivery) -> Delivery:
        with module.device(index):  # A thread starts on device 0, which may be another rank's.
            return delivery._replace(batch=pin_memory(delivery.batch))

    return pinned


def one_ahead(deliveries: Iterator[Delivery], device: torch.device) -> Iterator[Delivery]:
    """Move batches to the device. On CUDA, the next one is copied while the model has this one."""
    stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def start_copy() -> tuple[Delivery, Any] | None:
        delivery = next(deliveries, None)
        if delivery is None:
            return None
        with torch.cuda.stream(stream) if stream else nullcontext():
            batch = moved(delivery.batch, device)
        return delivery._replace(batch=batch), stream and stream.record_event()

    following = start_copy()
    while following:
        delivery, copied = following
        error = None
        try:
            following = start_copy()
        except Exception as raised:  # This batch is good, so the error waits until after it.
            error = raised
        if copied:
            _hand_over(delivery.batch, copied, torch.cuda.current_stream(device))
        yield delivery._replace(batch=_each(delivery.batch, lambda x: _moved_object(x, device)))
        if error:
            raise error


def _hand_over(batch: Any, copied: Any, stream: Any) -> None:
    stream.wait_event(copied)
    # Without this, the memory could go to the next copy while the model still reads it.
    _each(batch, lambda x: x.record_stream(stream) if torch.is_tensor(x) and x.is_cuda else None)


def moved(batch: Any, device: torch.device) -> Any:
    """Move the tensors of a batch to a device."""
    return _each(batch, lambda value: _moved(value, device))


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, Unnormalised):
        return Unnormalised(*(_moved(part, device) for part in value)).normalised()
    if isinstance(value, torch.Tensor):
        return value.to(device, non_blocking=device.type == "cuda")
    return value


def _moved_object(value: Any, device: torch.device) -> Any:
    """Move an object that has a `to`, on the model's stream, as `_hand_over` cannot see its tensors."""
    is_movable = hasattr(value, "to") and not torch.is_tensor(value)
    return value.to(device) if is_movable else value


def _each(value: Any, function: Callable[[Any], Any]) -> Any:
    """Apply a function to each leaf of nested dicts, lists and tuples."""
    if isinstance(value, MutableMapping):
        result = copy(value)
        result.update({key: _each(item, function) for key, item in value.items()})
        return result
    if isinstance(value, list | tuple) and not isinstance(value, Unnormalised):
        items = [_each(item, function) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return function(value)
