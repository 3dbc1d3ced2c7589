"""Lists the public names, signatures and flags. In this folder, `python surface.py > released/surface.txt` records."""

import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import stoker.compat
from stoker.cli.main import app
from stoker.sources.formats import FORMATS, options_of

FRONTS = [found.name for found in pkgutil.walk_packages(stoker.compat.__path__, "stoker.compat.")]
FOR_THE_ENGINE = {"apply", "apply_to_row", "branches", "choose", "draw_key", "mix"}  # of ops, and not promised


def surface():
    for module in ["stoker", "stoker.ops", "stoker.workflow", *(name for name in FRONTS if "._" not in name)]:
        for name in importlib.import_module(module).__all__:
            yield from lines_of(f"{module}.{name}", getattr(importlib.import_module(module), name))
    source = stoker.open(Path(__file__).with_name("released") / "1_folder")
    made = {"a source": source, "a batch": stoker.Loader(source).peek(), "an Array": stoker.Array()}
    made |= {"a SampleError": stoker.SampleError(0, "", "", OSError()), "a launcher": stoker.workflow.Launcher()}
    for name, value in made.items():
        yield from (f"{name}: {member}" for member in (dir if value is source else vars)(value) if member[0] != "_")
    for name in FORMATS:
        yield from (f"stoker.open(format={name!r}, {option}=)" for option in options_of(name))
    for command in (name for name in app if not name.startswith("-")):
        for argument in app[command].assemble_argument_collection(default_parameter=app.default_parameter):
            yield from (f"$ stoker {command} {name}" for name in argument.names)


def lines_of(name, value):
    if not (callable(value) and str(getattr(value, "__module__", "")).startswith("stoker")):
        yield name
        return
    yield name + signature_of(value) * (not name.endswith(("Launcher", "MXDataIter")))  # users never make these
    for kind in value.__mro__ if inspect.isclass(value) else ():
        for member in vars(kind) if kind.__module__.startswith("stoker") else ():
            is_hidden = member.startswith("_") or (name.startswith("stoker.ops.") and member in FOR_THE_ENGINE)
            if not is_hidden and member not in getattr(kind, "__dataclass_fields__", ()):
                own = getattr(value, member, None)
                yield f"{name}.{member}{signature_of(own) if inspect.isroutine(own) else ''}"


def signature_of(value):
    if inspect.isclass(value):
        value = value.__init__
    if not str(getattr(value, "__module__", "")).startswith("stoker"):
        return ""
    public = (one for one in inspect.signature(value).parameters.values() if not re.match("_.|self$", one.name))
    text = str(inspect.Signature([one.replace(annotation=one.empty) for one in public]))
    return re.sub(r" at 0x\w+", "", text)


if __name__ == "__main__":
    print(*sorted(set(surface())), sep="\n")
