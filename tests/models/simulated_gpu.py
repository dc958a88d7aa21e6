"""A GPU that is simulated on the CPU, and refuses a tensor in the wrong place as CUDA does.

All tensors really lie on the CPU. Those "on the GPU" are known by their storage, which their views
share. It sees the calls that Python makes, and so not what happens inside a backward pass.
"""

import weakref

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
CPU = torch.device("cpu")

_MAY_MIX = {Tensor.copy_, torch._has_compatible_shallow_copy_type, Tensor.data.__set__}
_INDEXING = {Tensor.__getitem__, Tensor.__setitem__}
_NEED_THE_CPU = {Tensor.numpy, Tensor.__array__}


class _GeneratorOnCpu(torch.Generator):
    def __new__(cls, *_):
        return super().__new__(cls)

    def __init__(self, *_):
        pass


class SimulatedGpu(TorchFunctionMode):
    def __init__(self, monkeypatch):
        super().__init__()
        self.operations = 0
        self._storages = weakref.WeakSet()
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
        monkeypatch.setattr(torch.backends.cudnn, "is_acceptable", lambda _: False)
        monkeypatch.setattr(torch, "Generator", _GeneratorOnCpu)

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = options or {}
        first = arguments[0] if arguments else None
        if function == Tensor.device.__get__:
            return GPU if self._holds(first) else CPU
        if function in (Tensor.is_cuda.__get__, Tensor.is_cpu.__get__):
            return self._holds(first) == (function == Tensor.is_cuda.__get__)
        if function == Tensor.pin_memory:
            return first
        if function == Tensor.cpu:
            return self._moved(first, CPU)
        if function == Tensor.to:
            device, dtype, *_ = torch._C._nn._parse_to(*arguments[1:], **options)
            converted = first.to(dtype or first.dtype)
            self._place(converted, on_gpu=self._holds(first))
            return self._moved(converted, device) if device else converted
        if function in _NEED_THE_CPU and self._holds(first):
            raise TypeError("A tensor on the GPU cannot be converted to NumPy.")
        if function in _MAY_MIX or function == torch._C._nn._parse_to:
            return function(*arguments, **options)

        on_gpu = self._check_places(function, arguments, options)
        if options.get("device") is not None:
            on_gpu = torch.device(options["device"]).type == "cuda"
            options = options | {"device": CPU}
        result = function(*arguments, **options)
        self._place(result, on_gpu=on_gpu)
        self.operations += on_gpu
        return result

    def _check_places(self, function, arguments, options):
        """Returns whether an operation is the GPU's. Scalars and indices may be the CPU's."""
        if function in _INDEXING and self._holds(arguments[0]):
            arguments = (arguments[0], *arguments[2:])
        tensors = [one for one in tree_leaves((arguments, options)) if isinstance(one, Tensor)]
        on_gpu = any(map(self._holds, tensors))
        if on_gpu and any(one.dim() and not self._holds(one) for one in tensors):
            raise RuntimeError(f"{function} was given tensors on the GPU and on the CPU.")
        return on_gpu

    def _holds(self, tensor):
        return tensor.untyped_storage() in self._storages

    def _place(self, result, *, on_gpu):
        for one in tree_leaves(result):
            if on_gpu and isinstance(one, Tensor):
                self._storages.add(one.untyped_storage())

    def _moved(self, tensor, device):
        to_gpu = device.type == "cuda"
        if to_gpu == self._holds(tensor):
            return tensor
        copy = tensor.clone()
        self._place(copy, on_gpu=to_gpu)
        return copy
