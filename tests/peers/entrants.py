"""How each library takes a step. Each function returns a list of entrants.

A peer is imported when it is first needed, so that one which is missing is only reported.
"""

import functools
import importlib
import inspect
import os
from dataclasses import replace

import torch
from race import BOUND, DEFAULT, UNCHECKED, Entrant

import optstep.torch as optim


def bare_step(optimizer):
    """step() without the profiling wrapper that torch puts around that of every optimizer."""
    return functools.partial(type(optimizer).step.__wrapped__, optimizer)


def optstep(rule, sides=(DEFAULT, UNCHECKED), **options):
    def make(side, params):
        optimizer = optim.Optstep(params, rule, check_finite=side == DEFAULT, **options)
        if side != BOUND:
            return bare_step(optimizer)
        optimizer.step()
        plan = optimizer._plan
        plan.gather(optimizer.state, gathered := plan.new_step([]))
        call = functools.partial(plan.handle.step, gathered.buffers)
        call.owner = optimizer
        return call

    return [Entrant(side, "", functools.partial(make, side)) for side in sides]


def optstep_for_deepspeed(**options):
    def make(params):
        return bare_step(optim.DeepSpeedCPUAdam(params, **options))

    return [Entrant(UNCHECKED, "", make)]


def torch_optim(name, variants=("fused", "foreach", "plain"), **options):
    optimizer_type = getattr(torch.optim, name)
    accepted = inspect.signature(optimizer_type).parameters

    def make(variant, params):
        switches = {key: key == variant for key in ("fused", "foreach") if key in accepted}
        return bare_step(optimizer_type(params, **switches, **options))

    return [
        Entrant("torch", variant, functools.partial(make, variant))
        for variant in variants
        if variant in accepted or variant == "plain"
    ]


def package(path, variant="", **options):
    """A torch optimizer from another package, named as "module.Class"."""
    module, _, name = path.rpartition(".")

    def make(params):
        optimizer = getattr(importlib.import_module(module), name)(params, **options)
        if hasattr(optimizer, "train"):  # Schedule-Free starts in evaluation mode
            optimizer.train()
        return bare_step(optimizer)

    return [Entrant(path.partition(".")[0], variant, make)]


def keras(name):
    """A Keras optimizer, on Keras's torch backend."""

    def make(params):
        os.environ["KERAS_BACKEND"] = "torch"
        import keras

        optimizer = getattr(keras.optimizers, name)()
        variables = [keras.Variable(param.detach()) for param in params]
        grads = [param.grad for param in params]
        return torch.no_grad()(lambda: optimizer.apply(grads, variables))

    return [Entrant("Keras", "", make)]


@functools.cache
def set_up_deepspeed():
    import cpuinfo

    cpuinfo.get_cpu_info = functools.cache(cpuinfo.get_cpu_info)  # a second for each optimizer
    if os.environ.get("OPTSTEP_ISA") == "avx2":
        builder = importlib.import_module("deepspeed.ops.op_builder.cpu.builder").CPUOpBuilder
        builder.cpu_arch = lambda _: "-march=haswell"
        builder.simd_width = lambda _: "-D__AVX256__"


def deepspeed_optimizer(kind, params, **options):
    set_up_deepspeed()
    module = importlib.import_module(f"deepspeed.ops.{kind.lower()}")
    return getattr(module, f"DeepSpeedCPU{kind}")(params, fp32_optimizer_states=False, **options)


def deepspeed(kind, kernel=True, **options):
    """With `kernel`, calls its compiled update directly on tensors looked up beforehand."""

    def make(params):
        optimizer = deepspeed_optimizer(kind, params, **options)
        if not kernel:
            return bare_step(optimizer)
        optimizer.step()
        update = getattr(getattr(optimizer, f"ds_opt_{kind.lower()}"), f"{kind.lower()}_update")
        group = optimizer.param_groups[0]
        scalars = (group["lr"], *group.get("betas", ()))
        scalars += tuple(group[k] for k in ("eps", "weight_decay", "bias_correction") if k in group)
        slots = ["exp_avg"] if kind == "Lion" else ["exp_avg", "exp_avg_sq"]
        arguments = [
            (*scalars, p.data, p.grad, *(state[slot] for slot in slots if slot in state))
            for p, state in optimizer.state.items()
        ]
        count = 1

        def step():
            nonlocal count
            count += 1
            for each in arguments:
                update(optimizer.opt_id, count, *each)

        return step

    return [Entrant("DeepSpeed", "", make)]


def clipped_and_averaged(max_norm, decay):
    """AdamW with a check, clipping and a weight average, as torch and DeepSpeed offer them."""

    def averager(params):
        weights = [param.data for param in params]
        average = [weight.clone() for weight in weights]
        return functools.partial(torch._foreach_lerp_, average, weights, 1 - decay)

    def with_torch(params):
        update, average = bare_step(torch.optim.AdamW(params, fused=True)), averager(params)

        def step():
            torch.nn.utils.clip_grad_norm_(params, max_norm, error_if_nonfinite=True, foreach=True)
            update()
            average()

        return step

    def with_deepspeed(params):
        update = bare_step(deepspeed_optimizer("Adam", params, weight_decay=0.01))
        grads, average = [param.grad for param in params], averager(params)

        def step():
            norm = torch.nn.utils.get_total_norm(grads, error_if_nonfinite=True, foreach=True)
            update(grad_scale=min(1, max_norm / norm.item()))
            average()

        return step

    return [Entrant("torch", "fused", with_torch), Entrant("DeepSpeed", "", with_deepspeed)]


def soap_cycles():
    """Ten steps of SOAP, of which one refreshes the bases. The gradient changes at each, or the
    factors would have a low rank and the peers would meet denormals."""

    def heavyball(compile_mode, params):
        module = importlib.import_module("heavyball")
        optimizer = module.SOAP(params, precondition_frequency=10, merge_dims=False)

        def step():
            module.utils.compile_mode = compile_mode
            optimizer.step()

        return step

    def in_cycles(make, params):
        step = make(params)
        gradients = [[0.01 * torch.randn_like(param) for param in params] for _ in range(10)]

        def cycle():
            for grads in gradients:
                for param, grad in zip(params, grads, strict=True):
                    param.grad = grad
                step()

        return cycle

    entrants = optstep("soap") + package("pytorch_optimizer.SOAP", max_precondition_dim=2048)
    for variant, mode in ("compiled", "max-autotune-no-cudagraphs"), ("eager", None):
        entrants.append(Entrant("heavyball", variant, functools.partial(heavyball, mode)))
    return [replace(each, make=functools.partial(in_cycles, each.make)) for each in entrants]


def optax(make_transform, ema_decay=0):
    """`make_transform` is given the optax module. The step is compiled, and donates its buffers."""

    def make(params):
        import jax
        import optax

        seen = set()

        def unshared(array):
            """A buffer can be donated only once."""
            if id(array) in seen:
                return array.copy()
            seen.add(id(array))
            return array

        transform = make_transform(optax)
        weights = [jax.numpy.from_dlpack(param.detach()).copy() for param in params]
        grads = [jax.numpy.from_dlpack(param.grad) for param in params]
        carry = [weights, transform.init(weights), weights if ema_decay else []]
        carry = jax.tree.map(unshared, carry)

        @functools.partial(jax.jit, donate_argnums=0)
        def update(carry, grads):
            weights, state, average = carry
            updates, state = transform.update(grads, state, weights)
            weights = optax.apply_updates(weights, updates)
            if ema_decay:
                average = optax.incremental_update(weights, average, 1 - ema_decay)
            return [weights, state, average]

        def step():
            nonlocal carry
            carry = update(carry, grads)
            carry[0][0].block_until_ready()

        return step

    return [Entrant("optax", "", make)]
