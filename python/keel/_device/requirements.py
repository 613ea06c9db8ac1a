"""The private and experimental parts of torch that the device stands on."""

import torch
import torch.utils.backend_registration

from keel._errors import DeviceError

_INTERFACES = (
    "Tensor.__dlpack_c_exchange_api__",
    "_C.DispatchKey.PrivateUse1",
    "_C._acc.DeviceGuard",
    "_C._acc.create_empty_tensor",
    "_C._autograd.DeviceType.PrivateUse1",
    "_C._dispatch_get_all_op_names",
    "_C._dispatch_has_kernel_for_dispatch_key",
    "_C._get_privateuse1_backend_name",
    "_tensor_str._tensor_str",
    "autograd.Variable._execution_engine.run_backward",
    "jit._builtins._register_builtin",
    "library.Library.fallback",
    "ops.aten.view.default._op_dk",
    "ops.aten._has_compatible_shallow_copy_type.default",
    "ops.aten._scaled_dot_product_flash_attention_for_cpu.default",
    "ops.aten.mkldnn_rnn_layer.default",
    "utils.backend_registration._setup_privateuseone_for_python_backend",
)


def _look_up(path: str) -> object:
    found: object = torch
    for name in path.split("."):
        found = getattr(found, name, None)
    return found


def check() -> None:
    """Raises DeviceError if this torch cannot have the device."""
    missing = [path for path in _INTERFACES if _look_up(path) is None]
    if missing:
        raise DeviceError(
            f"the lazy device cannot work with PyTorch {torch.__version__}, which lacks torch.{missing[0]}. "
            "It is tested with PyTorch 2.11 to 2.16"
        )
    owner = torch._C._get_privateuse1_backend_name()
    if owner != "privateuseone":
        raise DeviceError(f"PyTorch has room for one added device in a process, and {owner!r} has taken it")
