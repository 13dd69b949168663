"""Every public name, with the parameters of those that are called."""

import importlib
import inspect
import pkgutil
import re

from click.testing import CliRunner

import zoo
import zoo_core
import zoo_kit
from tests.released import programs
from zoo import fields, layouts, ops, testing
from zoo._cli import app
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
    kit = (x.name for x in pkgutil.iter_modules(zoo_kit.__path__) if not x.name.startswith("_"))
    kit = (importlib.import_module(f"zoo_kit.{name}") for name in kit)
    for module in (zoo, ops, testing, zoo_core, fields, layouts, *kit):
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
            "mix": zoo.mix({"only": dataset}),
            "plan": dataset.plan(0),
            "view": dataset.plan(0).view,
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


def output_of(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def of_commands():
    for command in COMMANDS:
        text = output_of(command, "--help").partition("Options:")[2]
        yield from ((f"zoo {command} {flag}", None) for flag in re.findall(r"--[\w-]+", text))
    common = output_of("info", "t2v").partition("Options of every dataset")[2]
    yield from ((f"option: {word}", None) for word in re.findall(r"(?m)^  (\w+=.+?)  ", common))


def public(data, scratch):
    return dict([*of_modules(), *of_results(data, scratch), *of_parts(), *of_commands()])
