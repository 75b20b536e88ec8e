"""A class for each optimizer of torch.optim, for each of our other rules, and for a mix."""

import inspect
from typing import Any, ClassVar

import torch
from torch.optim.optimizer import ParamsT

from .. import _listing
from .._errors import OptstepError
from . import _options
from ._optimizer import IMPLEMENTATION_FLAGS, BaseOptimizer
from ._options import Group


class TorchLike(BaseOptimizer):
    """Takes the arguments of the torch.optim class of its name, and our options as keywords."""

    original: ClassVar[Any]

    def __init_subclass__(cls, rule: str | None = None) -> None:
        if rule is None:  # a user's own subclass
            return
        cls.rule, cls.original = rule, getattr(torch.optim, cls.__name__)
        cls.__doc__ = f"`torch.optim.{cls.__name__}`, with optstep's options as further keywords."

        def __init__(self: TorchLike, params: ParamsT, *args: Any, **options: Any) -> None:
            TorchLike.__init__(self, params, *args, **options)

        # Frameworks look here for the arguments that they may pass.
        theirs = inspect.signature(cls.original.__init__)
        ours = inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD)
        vars(__init__)["__signature__"] = theirs.replace(
            parameters=[*theirs.parameters.values(), ours]
        )
        setattr(cls, "__init__", __init__)  # noqa: B010

    def __init__(self, params: ParamsT, *args: Any, **options: Any) -> None:
        names = inspect.signature(self.original).parameters
        theirs = {name: options.pop(name) for name in names if name in options}
        self._check_keywords(options, [self.rule])
        # torch checks its own arguments, and says which keys a group has in this version.
        sample = [torch.zeros(1, 1, device="cpu")]
        defaults = self.original(sample, *args, **theirs).defaults
        usual = self.original(sample).defaults
        for name in defaults.keys() - self._understood():
            if defaults[name] != usual[name]:
                raise OptstepError(f"optstep's {type(self).__name__} has no {name}")
        super().__init__(params, _options.overridden(defaults, options, self.rule))

    def _understood(self) -> set[str]:
        return {*_options.group_keys(self.rule), *IMPLEMENTATION_FLAGS}


class SGD(TorchLike, rule="sgd"):
    def _takes_rows(self, group: Group) -> bool:
        return not group["momentum"] and not group["weight_decay"]  # these move absent rows too

    def _options_of(self, group: Group, rule: str) -> Group:
        options = super()._options_of(group, rule)
        if not options.get("momentum"):  # torch then passes these over, where the library objects
            options |= {"dampening": 0, "nesterov": False}
        return options


class Adam(TorchLike, rule="adam"):
    def _rule_of(self, group: Group) -> str:
        return "adamw" if group.get("decoupled_weight_decay") else super()._rule_of(group)

    def _understood(self) -> set[str]:
        return super()._understood() | {"decoupled_weight_decay"}


class AdamW(Adam, rule="adamw"):
    def _rule_of(self, group: Group) -> str:
        return "adamw" if group.get("decoupled_weight_decay", True) else "adam"

    def _loaded_group(self, own: Group, saved: Group) -> Group:
        return super()._loaded_group(own, saved) | {"decoupled_weight_decay": True}


class SparseAdam(TorchLike, rule="adam"):
    def _options_of(self, group: Group, rule: str) -> Group:
        return {"eps_before_correction": True} | super()._options_of(group, rule)


class Adadelta(TorchLike, rule="adadelta"): ...


class Adafactor(TorchLike, rule="adafactor"): ...


class Adagrad(TorchLike, rule="adagrad"):
    @torch.no_grad()
    def share_memory(self) -> None:
        """Makes all state now, in memory that forked processes share."""
        plan = self._current_plan()
        for slot in plan.described:
            for array in plan.state_of(slot).arrays(self.state[slot.param]).values():
                array.share_memory_()


class Adamax(TorchLike, rule="adamax"): ...


class ASGD(TorchLike, rule="asgd"): ...


class Muon(TorchLike, rule="muon"): ...


class NAdam(TorchLike, rule="nadam"): ...


class RAdam(TorchLike, rule="radam"): ...


class RMSprop(TorchLike, rule="rmsprop"): ...


class Rprop(TorchLike, rule="rprop"): ...


class DeepSpeedCPUAdam(BaseOptimizer):
    """Takes the arguments of DeepSpeed's class, and our options as keywords.

    DeepSpeed looks for overflow itself, so `check_finite` is off unless it is asked for.
    """

    rule = "adamw"

    def __init__(
        self,
        model_params: ParamsT,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        adamw_mode: bool = True,
        fp32_optimizer_states: bool = True,
        **options: Any,
    ) -> None:
        self._check_keywords(options, [self.rule])
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        defaults |= {"bias_correction": bias_correction, "amsgrad": amsgrad}
        defaults |= {"rule": "adamw" if adamw_mode else "adam", "check_finite": False}
        defaults |= {"fp32_optimizer_states": fp32_optimizer_states}
        super().__init__(model_params, _options.overridden(defaults, options, self.rule))

    def _options_of(self, group: Group, rule: str) -> Group:
        if not group["bias_correction"]:
            raise OptstepError("optstep's Adam always has bias_correction")
        options = super()._options_of(group, rule)
        if not group["fp32_optimizer_states"] and any(p.itemsize == 2 for p in group["params"]):
            options.setdefault("state_bits", 16)
        return options


class Optstep(BaseOptimizer):
    """Updates parameters with any of the library's rules.

    `options` are those of the rule and of the whole optimizer, such as `lr` and `clip_norm`;
    `betas` stands for `beta1` and `beta2`. A group may have its own options, `rule` and `name`.
    One with another rule takes those of `options` that its rule has.
    """

    def __init__(self, params: ParamsT, rule: str = "adamw", **options: Any) -> None:
        given: Any = params if isinstance(params, torch.Tensor) else list(params)
        others = [group["rule"] for group in given if isinstance(group, dict) and "rule" in group]
        self._check_keywords(options, [rule, *others])
        self._given = options
        super().__init__(given, {"rule": rule} | self._defaults_for(rule))

    def _defaults_for(self, rule: str) -> Group:
        keys = {*_options.group_keys(rule), *_options.whole_keys(), *IMPLEMENTATION_FLAGS}
        given = {k: v for k, v in self._given.items() if k in keys or k == "max_sparse_rows"}
        return _options.overridden(_options.defaults_of(rule), given, rule)

    def add_param_group(self, param_group: Group) -> None:
        if not isinstance(param_group, dict):
            return super().add_param_group(param_group)
        shared, rule = self.defaults, param_group.get("rule", self.defaults["rule"])
        own = shared if rule == shared["rule"] else self._defaults_for(rule)
        keys = _options.group_keys(rule)
        written = {name: param_group.pop(name) for name in keys if name in param_group}
        base = _options.defaults_of(rule)
        options = _options.overridden(base, {k: v for k, v in own.items() if k in keys}, rule)
        param_group |= _options.overridden(options, written, rule)
        param_group.setdefault("name", str(len(self.param_groups)))
        self.defaults = {k: v for k, v in own.items() if k not in keys and v is not None}
        try:
            super().add_param_group(param_group)
        finally:
            self.defaults = shared
        return self._offer_momentum()

    def _offer_momentum(self) -> None:
        """Schedulers that cycle momentum write `betas` if `defaults` has it, or else `momentum`."""
        if all("betas" in group for group in self.param_groups):
            if "betas" in self.defaults:
                return
        elif "betas" in self.defaults:
            self.defaults |= _listing.numbers(
                {"betas": self.defaults.pop("betas")}, self.defaults["rule"]
            )
        if any(group.keys() & {"betas", "beta1", "momentum"} for group in self.param_groups):
            self.defaults.setdefault("momentum", None)

    def _rule_of(self, group: Group) -> str:
        return str(group.get("rule") or self.defaults["rule"])

    def _options_of(self, group: Group, rule: str) -> Group:
        if "beta3" in group and len(group.get("betas", ())) == 3:  # the newer of the two
            _options.put(group, "betas", group["betas"], rule)
        options = super()._options_of(group, rule)
        known = _listing.options(rule)
        if group.get("momentum") is not None and "momentum" not in known and "beta1" in known:
            options["beta1"] = group["momentum"]
        return options

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_given": self._given}


class _OneRule(Optstep):
    def __init_subclass__(cls, rule: str | None = None) -> None:
        if rule is not None:
            cls.rule = rule
            cls.__doc__ = f"The rule `{rule}`. `optstep.options({rule!r})` lists its keywords."

    def __init__(self, params: ParamsT, lr: float | torch.Tensor | None = None, **options: Any):
        super().__init__(params, self.rule, **options, **({} if lr is None else {"lr": lr}))


class AdaBelief(_OneRule, rule="adabelief"): ...


class Adan(_OneRule, rule="adan"): ...


class AdEMAMix(_OneRule, rule="ademamix"): ...


class Adopt(_OneRule, rule="adopt"): ...


class EMAMomentum(_OneRule, rule="ema_momentum"): ...


class Ftrl(_OneRule, rule="ftrl"): ...


class Lamb(_OneRule, rule="lamb"): ...


class Lars(_OneRule, rule="lars"): ...


class Lion(_OneRule, rule="lion"): ...


class Momentum(_OneRule, rule="momentum"): ...


class NAG(_OneRule, rule="nag"): ...


class NorMuon(_OneRule, rule="normuon"): ...


class Prodigy(_OneRule, rule="prodigy"): ...


class RMSpropGraves(_OneRule, rule="rmsprop_graves"): ...


class RowwiseAdagrad(_OneRule, rule="rowwise_adagrad"): ...


class ScheduleFreeAdamW(_OneRule, rule="schedule_free_adamw"): ...


class ScheduleFreeSGD(_OneRule, rule="schedule_free_sgd"): ...


class SOAP(_OneRule, rule="soap"): ...
