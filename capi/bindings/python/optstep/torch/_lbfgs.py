"""torch.optim.LBFGS's loop over a closure, around the library's step of one evaluation."""

from collections.abc import Callable
from typing import Any

import torch

from .._errors import InvalidError, Status
from . import _tensors
from ._classes import TorchLike
from ._options import Group


class LBFGS(TorchLike, rule="lbfgs"):
    def _understood(self) -> set[str]:
        return super()._understood() | {"max_iter", "max_eval", "line_search_fn"}

    def _takes_rows(self, group: Group) -> bool:
        return False

    def _options_of(self, group: Group, rule: str) -> Group:
        if len(self.param_groups) != 1:
            raise InvalidError("LBFGS takes one group of parameters")
        if (search := group["line_search_fn"]) not in (None, "strong_wolfe"):
            raise InvalidError(f"line_search_fn must be 'strong_wolfe' or None, not {search!r}")
        if "line_search" in group:
            raise InvalidError("LBFGS takes line_search_fn in place of line_search", Status.NAME)
        return super()._options_of(group, rule) | {"line_search": search is not None}

    def _for_loading(self, saved: dict[str, Any]) -> dict[str, Any]:
        if any("old_dirs" in state for state in saved["state"].values()):
            raise InvalidError("the history of torch.optim.LBFGS cannot be loaded", Status.MISMATCH)
        return super()._for_loading(saved)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Takes up to `max_iter` iterations, and returns the closure's first loss."""
        if closure is None:
            raise TypeError("LBFGS needs a closure that returns the loss")
        closure = torch.enable_grad()(closure)
        group = self.param_groups[0]
        if not group["params"]:
            return closure()
        run = self._search if group["line_search_fn"] else self._step_blindly
        first_loss = closure()
        evaluations = run(closure, _number(first_loss), group)
        self._progress()["func_evals"] = self._progress().get("func_evals", 0) + evaluations
        return first_loss

    def _progress(self) -> dict[str, Any]:
        """The group's state, which is kept with its first parameter's, as in torch."""
        state: dict[str, Any] = self.state[self.param_groups[0]["params"][0]]
        return state

    def _take(self, loss: float | None) -> None:
        """Steps on the closure's gradients, of which a missing one counts as zero."""
        missing = [param for param in self.param_groups[0]["params"] if param.grad is None]
        try:
            for param in missing:
                param.grad = torch.zeros_like(param)
            self._update(loss)
        finally:
            for param in missing:
                param.grad = None

    def _step_blindly(self, closure: Callable[[], Any], loss: float, group: Group) -> int:
        tolerance = group["tolerance_change"]
        for evaluations in range(1, group["max_iter"] + 1):
            self._take(None)
            if self._progress()["converged"] or evaluations == group["max_iter"]:
                return evaluations
            last_loss, loss = loss, _number(closure())
            directions = (_tensors.plain(self.state[param]["d"]) for param in group["params"])
            change = torch.nn.utils.get_total_norm(directions, torch.inf) * self._progress()["t"]
            has_stalled = change <= tolerance or abs(loss - last_loss) < tolerance
            if has_stalled or evaluations + 1 >= group["max_eval"]:
                return evaluations + 1
        return 1

    def _search(self, closure: Callable[[], Any], loss: float, group: Group) -> int:
        if "trials" in self._progress():
            self._progress()["trials"].zero_()  # the closure may be another function by now
        self._take(loss)
        progress, evaluations, iterations = self._progress(), 1, 0
        try:
            while progress["trials"] and not progress["converged"]:
                # A search that has found no point yet goes on, or the next call would repeat it.
                is_spent = evaluations >= group["max_eval"] and iterations > 0
                if is_spent or iterations >= group["max_iter"]:
                    break
                count, last_loss = progress["n_iter"].item(), progress["prev_loss"].item()
                self._take(_number(closure()))
                evaluations += 1
                if progress["n_iter"] > count:
                    iterations += 1
                    if abs(progress["prev_loss"] - last_loss) < group["tolerance_change"]:
                        break
        finally:
            with torch.no_grad():
                for param, accepted in self._evaluated():
                    _tensors.plain(param).copy_(accepted)
        return evaluations


def _number(loss: Any) -> float:
    return float(loss.detach() if isinstance(loss, torch.Tensor) else loss)
