"""`python -m stoker.compat.torch train.py ARGS` runs a script with the drop-in in the place of torch's DataLoader."""

import os
import runpy
import sys

import torch.utils.data

from stoker.compat.torch import DataLoader

_USAGE = "usage: python -m stoker.compat.torch (SCRIPT | -m MODULE) [ARGS...]"


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(f"{_USAGE}\n\nRuns it with stoker's drop-in in the place of torch.utils.data.DataLoader.")
        return
    # torch.distributed.launch puts its --local-rank first.
    ahead = [arguments.pop(0)] if arguments and arguments[0].startswith(("--local-rank=", "--local_rank=")) else []
    is_module = arguments[:1] == ["-m"]
    if len(arguments) <= is_module:
        sys.exit(_USAGE)
    name, *rest = arguments[is_module:]
    if not is_module and not os.path.exists(name):
        sys.exit(f"There is no script {name}.\n{_USAGE}")
    for module in (torch.utils.data, torch.utils.data.dataloader):
        vars(module)["DataLoader"] = DataLoader
    sys.argv = [name, *ahead, *rest]
    if is_module:
        runpy.run_module(name, run_name="__main__", alter_sys=True)
        return
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(name))  # as `python SCRIPT` has it
    runpy.run_path(name, run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
