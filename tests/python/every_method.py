"""Calls every public method of tensors and storages, with many lists of arguments, and prints those that crash or hang.

python every_method.py SUBJECT...

A child of this process makes the calls. When one kills it, another child goes on from the next.
"""

import contextlib
import copy
import io
import mmap
import os
import pickle
import signal
import sys
import warnings
from multiprocessing.reduction import ForkingPickler

import torch

import keel

SECONDS_FOR_A_CALL = 60

device = keel.device()
compiled = torch.compile(lambda x: x + 1, backend="keel")


def square(place):
    return torch.tensor([[2.0, 0.5], [0.5, 3.0]], device=place)


SUBJECTS = {
    "pending": lambda: square(device) + 1,
    "integers": lambda: torch.tensor([1, 7, 0, 7]).to(device)[::2],
    "empty": lambda: torch.empty(0, device=device),
    "storage": lambda: (square(device) + 1).untyped_storage(),
    "empty storage": lambda: torch.UntypedStorage(device=device),
    "typed storage": lambda: square(device).storage(),
    "compiled": lambda: compiled(square("cpu")),
    "compiled storage": lambda: compiled(square("cpu")).untyped_storage(),
    "compiled typed storage": lambda: compiled(square("cpu")).storage(),
}


def index(place):
    return torch.tensor([1, 0]).to(place)


# Each makes arguments from the subject and its device.
ARGUMENTS = [
    lambda x, place: (),
    lambda x, place: (0,),
    lambda x, place: (1,),
    lambda x, place: (64,),
    lambda x, place: (0, 1),
    lambda x, place: (0, 1, 1),
    lambda x, place: ([3, 3],),
    lambda x, place: ([2], [1]),
    lambda x, place: (slice(1, 3),),
    lambda x, place: (slice(1, 3), 1),
    lambda x, place: (torch.int32,),
    lambda x, place: ("cpu",),
    lambda x, place: (x,),
    lambda x, place: (x, x),
    lambda x, place: (square("cpu"),),
    lambda x, place: (square(place) > 1, 1),
    lambda x, place: (index(place),),
    lambda x, place: (0, index(place)),
    lambda x, place: (0, index(place), x),
    lambda x, place: (square(place).untyped_storage(),),
    lambda x, place: (square("cpu").untyped_storage(),),
    lambda x, place: (square(place).untyped_storage(), 2, [9], [1]),
    lambda x, place: (abs,),
    lambda x, place: (x, max),
    lambda x, place: (x, x, max),
]

# What programs do to an object through its private methods.
PROTOCOLS = {
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "send to a process": lambda x: ForkingPickler.dumps(x) if x.device == device else None,
    "save": lambda x: torch.save(x, io.BytesIO()),
    "save in the old format": lambda x: torch.save(x, io.BytesIO(), _use_new_zipfile_serialization=False),
    "iterate": list,
    "from_dlpack": torch.from_dlpack,
    "asarray": torch.asarray,
}

# These change how an object is made, not what it holds.
NOT_METHODS = {"__class__", "__init__", "__new__", "__init_subclass__", "__subclasshook__"}


def list_calls(subject):
    names = [name for name in dir(subject) if (name[0] != "_" or name.endswith("__")) and name not in NOT_METHODS]
    if subject.device.type == "cpu":
        names = [name for name in names if name != "__delitem__"]  # it crashes on any storage of PyTorch's own
    is_method = {name: callable(getattr(type(subject), name, None)) for name in names}
    calls = [(name, n) for name in names for n in range(len(ARGUMENTS) if is_method[name] else 1)]
    return calls + [(name, 0) for name in PROTOCOLS]


def look_at(value):
    if isinstance(value, torch.Tensor | torch.UntypedStorage | torch.TypedStorage):
        value.cpu().tolist()


def call(subject, name, number):
    """Any exception will do, but whatever is left must be safe to read. False if the arguments did not even fit."""
    try:
        result = PROTOCOLS[name](subject) if name in PROTOCOLS else getattr(subject, name)
        look_at(result(*ARGUMENTS[number](subject, subject.device)) if callable(result) else result)
    except TypeError:
        return False
    except Exception:
        pass
    with contextlib.suppress(Exception):
        look_at(subject)
    return True


def make_calls(make, calls, position):
    subject = make()
    while position[0] < len(calls):
        signal.alarm(SECONDS_FOR_A_CALL)
        if call(subject, *calls[position[0]]):
            subject = make()
        position[0] += 1


def sweep(subject_name):
    make = SUBJECTS[subject_name]
    calls, position = list_calls(make()), memoryview(mmap.mmap(-1, 8)).cast("q")
    while position[0] < len(calls):
        if os.fork() == 0:
            make_calls(make, calls, position)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.wait()[1])
        if status != 0:
            print(f"{subject_name}: {calls[position[0]]} ended with {status}", flush=True)
            position[0] += 1
    return len(calls)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    print(sum(map(sweep, sys.argv[1:] or SUBJECTS)), "calls")
