"""Every public name, with the parameters of those that are called."""

import inspect
import re

import zoo
import zoo_core
from tests.released import programs
from tests.support import cli
from zoo import ops, testing
from zoo_core._registry import installed

COMMANDS = ("list", "info", "demo", "check", "preview", "prepare", "bench")
INTERNAL = ("problem.of", "problem.lost")
"""Constructors that the manual never offered."""


def parameters(function):
    """Each parameter's name, kind and default."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def members(title, owner):
    for name in dir(owner):
        if not name.startswith("_") and f"{title}.{name}" not in INTERNAL:
            value = getattr(owner, name, None)
            is_method = inspect.isfunction(value) or inspect.ismethod(value)
            yield f"{title}.{name}", parameters(value) if is_method else None


def of_modules():
    for module in (zoo, ops, testing, zoo_core):
        for name in module.__all__:
            title, value = f"{module.__name__}.{name}", getattr(module, name)
            if isinstance(value, type) and issubclass(value, BaseException):
                bases = (base.__name__ for base in value.__mro__)
                yield from ((f"{title} is a {base}", None) for base in bases)
            elif isinstance(value, type):
                yield from members(title, value)
                yield title, None if module in (testing, zoo_core) else parameters(value)
            else:
                yield title, parameters(value) if inspect.isfunction(value) else None


def of_results(data, scratch):
    dataset = zoo.load("video-folder", data / "video_folder", size=32)
    report = programs.report(data)
    with zoo.open_video(data / "video_folder/cats/a.mp4") as video:
        results = {
            "dataset": dataset,
            "loader": zoo.loader(dataset),
            "video": video,
            "info": video.info,
            "sampler": zoo.sampler("uniform", num_frames=1),
            "report": report,
            "problem": report.problems[0],
            "preview": zoo.preview(dataset, count=1),
            "copy": zoo.prepare("video-folder", dataset.root, scratch / "copy", workers=1),
        }
        for title, result in results.items():
            yield from members(title, result)


def of_parts():
    for entry in installed().entries:
        if entry.package == "video-zoo":
            has_options = entry.kind in ("datasets", "samplers", "transforms")
            yield f"{entry.kind}: {entry.name}", parameters(entry.load()) if has_options else None
            yield from ((f"{entry.kind}: {end}", None) for end in entry.extensions)


def of_commands():
    for command in COMMANDS:
        text = cli(command, "--help", check=True).stdout.partition("Options:")[2]
        yield from ((f"zoo {command} {flag}", None) for flag in re.findall(r"--[\w-]+", text))
    common = cli("info", "t2v", check=True).stdout.partition("Options of every dataset")[2]
    yield from ((f"option: {word}", None) for word in re.findall(r"(?m)^  (\w+=.+?)  ", common))


def public(data, scratch):
    return dict([*of_modules(), *of_results(data, scratch), *of_parts(), *of_commands()])
