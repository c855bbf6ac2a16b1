"""A second device for a machine that has none. It computes on the CPU, and refuses what a GPU does.

Like CUDA, it refuses NumPy, CPU tensors beside its own, and the CPU's random generators. Like MPS,
it has no float64. It says nothing of a GPU's speed, rounding, or missing kernels.

`install` cannot be undone, and makes this the accelerator that torch reports. So call it first
thing in a process of its own.
"""

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils import backend_registration

NAME = "simulated"

aten = torch.ops.aten
_COPIES = {aten.copy_.default, aten._to_copy.default}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_libraries = []  # a library's kernels last only as long as it does


class SimulatedTensor(Tensor):
    """Has the shape and the strides of `values`, the CPU tensor that it hides."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        if values.dtype == torch.float64:
            raise TypeError(f"the {NAME} device has no float64")
        tensor = Tensor._make_wrapper_subclass(
            cls,
            values.shape,
            strides=values.stride(),
            storage_offset=values.storage_offset(),
            dtype=values.dtype,
            device=torch.device(NAME, 0),
        )
        tensor.hidden = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments=(), keywords=None):
        return _compute(operator, *arguments, **keywords or {})

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {NAME}:0 device type tensor to numpy")
        return self.hidden.numpy(force=True)

    # PyTorch gives these to a GPU's tensors, but not to a subclass.
    def tolist(self):
        return self.hidden.tolist()

    def __format__(self, style):
        return format(self.item(), style) if self.ndim == 0 else super().__format__(style)

    def __repr__(self):
        return f"{self.hidden!r} on {self.device}"


def _each(change, value):
    if isinstance(value, list | tuple):
        return type(value)([_each(change, item) for item in value])
    return change(value)


def _refuse_mixing(operator, arguments, keywords):
    """The CPU may supply a source to copy, indices, and single numbers that are only read."""
    if operator in _COPIES:
        return
    if operator.overloadpacket in _INDEXING and isinstance(arguments[0], SimulatedTensor):
        arguments = arguments[:1] + arguments[2:]
    for place, value in enumerate([*arguments, *keywords.values()]):
        listed = isinstance(value, list | tuple)
        for item in value if listed else [value]:
            if isinstance(item, torch.Generator):
                raise RuntimeError(f"Expected a '{NAME}' device type for generator but found 'cpu'")
            on_the_cpu = isinstance(item, Tensor) and not isinstance(item, SimulatedTensor)
            if on_the_cpu and (item.ndim or listed or (place == 0 and operator._schema.is_mutable)):
                raise RuntimeError(
                    "Expected all tensors to be on the same device, but found at least two "
                    f"devices, {NAME}:0 and cpu! (in {operator})"
                )


def _compute(operator, *arguments, **keywords):
    _refuse_mixing(operator, arguments, keywords)
    given = {}

    def reveal(value):
        if not isinstance(value, Tensor):
            return value
        values = value.hidden if isinstance(value, SimulatedTensor) else value
        given[id(values)] = value
        return values

    def hide(values):
        if not isinstance(values, Tensor):
            return values
        if id(values) not in given or not operator._schema.is_mutable:
            return SimulatedTensor(values)
        tensor = given[id(values)]
        if (tensor.shape, tensor.stride()) != (values.shape, values.stride()):
            tensor.data = SimulatedTensor(values)  # as after `squeeze_`, or `out=`
        return tensor

    leaves = keywords.get("device") is not None and keywords["device"].type != NAME
    keywords = {name: _each(reveal, value) for name, value in keywords.items()}
    if "device" in keywords and not leaves:
        keywords["device"] = torch.device("cpu")
    result = operator(*_each(reveal, arguments), **keywords)
    return result if leaves else _each(hide, result)


class _Backend(backend_registration._DummyBackendModule):
    """What `torch.cuda` is to CUDA. The random numbers are the CPU's."""

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)


def _copy_from(source, target, non_blocking=False):
    return _compute(aten.copy_.default, target, source)


def install():
    backend_registration._setup_privateuseone_for_python_backend(NAME, _Backend())
    everything, kernels = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    everything.fallback(_compute, "PrivateUse1")
    # `torch.tensor` turns `__torch_dispatch__` off while it reads numbers and copies them over.
    kernels.impl("_local_scalar_dense", lambda tensor: tensor.hidden.item(), "PrivateUse1")
    kernels.impl("_copy_from", _copy_from, "PrivateUse1")
    _libraries.extend([everything, kernels])
    torch.autograd.set_multithreading_enabled(False)


def watch_training():
    """A set that gains the device type of every weight that Adam or AdamW changes from now on."""
    kinds = set()

    def note(optimizer, *_):
        if isinstance(optimizer, torch.optim.Adam | torch.optim.AdamW):
            kinds.update(weight.device.type for weight in optimizer.state)

    register_optimizer_step_post_hook(note)
    return kinds
