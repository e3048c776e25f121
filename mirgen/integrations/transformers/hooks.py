"""Finds the code that a user has attached to a model's modules."""

from typing import Any

from torch.nn.modules import module as registry

_COLLECTING = "transformers.utils.output_capturing"


def is_hooked(module: Any) -> bool:
    """Tell whether calling a module runs more than its class's `forward`, compiled or not."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or registry._global_forward_hooks
        or registry._global_forward_pre_hooks
        or ("forward" in vars(module) and _is_wrapped(module))
    )


def _is_wrapped(module: Any) -> bool:
    own = getattr(module.forward, "_torchdynamo_orig_callable", module.forward)
    bound = getattr(own, "__func__", None), getattr(own, "__self__", None)
    return bound[0] is not type(module).forward or bound[1] is not module


def is_own(module: Any, name: str) -> bool:
    """Tell whether a method is its class's, as after a wrapper has been taken off."""
    method = getattr(module, name)
    is_bound = getattr(method, "__self__", None) is module
    return is_bound and getattr(method, "__func__", None) is getattr(type(module), name, ...)


def has_users_hook(module: Any) -> bool:
    """Transformers' own hooks stay once it has collected hidden states, and then do nothing."""
    if module._forward_pre_hooks or registry._global_forward_pre_hooks:
        return True
    homes = (getattr(hook, "__module__", "") for hook in module._forward_hooks.values())
    return bool(registry._global_forward_hooks) or any(home != _COLLECTING for home in homes)


def around(model: Any, head: Any) -> list[Any]:
    """Return the head and every module that holds it. Its logits pass through these."""
    named = model.named_modules(remove_duplicate=False)
    paths = [name.split(".") for name, module in named if module is head]
    names = {".".join(path[:end]) for path in paths for end in range(len(path))}
    return [head, *map(model.get_submodule, names)]


def hooked_beside(model: Any, head: Any) -> list[Any]:
    """Return the outermost modules that lie beside the head's path, and have a hook inside."""
    path = around(model, head)
    beside = (child for module in path for child in module.children() if child not in path)
    return [module for module in beside if any(map(is_hooked, module.modules()))]
