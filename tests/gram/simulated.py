"""CPU tensors that claim to be on "cuda:0", and refuse what a CUDA tensor refuses."""

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("cuda:0")


class Remote(torch.Tensor):
    fetched = 0
    """How many values have been copied to the host."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function == torch.Tensor.device.__get__:
            return DEVICE
        if function.__name__ in ("numpy", "__array__"):
            if not (kwargs or {}).get("force"):
                raise TypeError("can't convert cuda:0 device type tensor to numpy")
            cls.fetched += args[0].numel()
            return super().__torch_function__(function, types, args, kwargs).copy()
        for value in tree_leaves((args, kwargs)):
            if type(value) in (torch.Tensor, np.ndarray) and value.ndim:
                raise RuntimeError(f"{function.__name__} was given tensors on cuda:0 and cpu")
        return super().__torch_function__(function, types, args, kwargs)


class Simulation(TorchFunctionMode):
    """Within it, `device="cuda:0"` makes a `Remote`."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if (kwargs := kwargs or {}).get("device") != DEVICE:
            return function(*args, **kwargs)
        return function(*args, **{**kwargs, "device": "cpu"}).clone().as_subclass(Remote)
