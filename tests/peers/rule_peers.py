"""Each rule beside the peers that have it, or its nearest form with the same state and work.

The gradient stays the same from step to step, so a few options are moved to keep values finite.
"""

from entrants import deepspeed, keras, optax, optstep, package, torch_optim


def schedule_free(name):
    path = f"schedulefree.{name}ScheduleFree"
    return package(path, "foreach", foreach=True) + package(path, "plain", foreach=False)


OPTIONS = {
    "rmsprop_graves": {"alpha": 0.9999},
    "lamb": {"lr": 1e-5},
    "adafactor": {"lr": 1e-5},
    "prodigy": {"d_coef": 1e-6},
}

PEERS = {
    "sgd": torch_optim("SGD") + optax(lambda o: o.sgd(1e-3)),
    "momentum": torch_optim("SGD", momentum=0.9) + optax(lambda o: o.sgd(1e-3, 0.9)),
    "ema_momentum": torch_optim("SGD", momentum=0.9, dampening=0.9)
    + optax(lambda o: o.chain(o.ema(0.9, debias=False), o.scale(-1e-2))),
    "nag": torch_optim("SGD", momentum=0.9, nesterov=True)
    + optax(lambda o: o.sgd(1e-3, 0.9, nesterov=True)),
    "adagrad": torch_optim("Adagrad") + deepspeed("Adagrad") + optax(lambda o: o.adagrad(1e-2)),
    "rmsprop": torch_optim("RMSprop") + optax(lambda o: o.rmsprop(1e-2, 0.99)),
    "rmsprop_graves": torch_optim("RMSprop", alpha=0.9999, momentum=0.9, centered=True)
    + optax(lambda o: o.rmsprop(1e-4, 0.9999, 1e-4, momentum=0.9, centered=True)),
    "adadelta": torch_optim("Adadelta") + optax(lambda o: o.adadelta(1.0)),
    "adam": torch_optim("Adam")
    + deepspeed("Adam", adamw_mode=False)
    + optax(lambda o: o.adam(1e-3)),
    "adamw": torch_optim("AdamW")
    + deepspeed("Adam", weight_decay=0.01)
    + optax(lambda o: o.adamw(1e-3, weight_decay=0.01)),
    "adamax": torch_optim("Adamax") + optax(lambda o: o.adamax(2e-3)),
    "nadam": torch_optim("NAdam") + optax(lambda o: o.nadam(2e-3)),
    "radam": torch_optim("RAdam") + optax(lambda o: o.radam(1e-3)),
    "rprop": torch_optim("Rprop") + optax(lambda o: o.rprop(1e-2)),
    "asgd": torch_optim("ASGD"),
    "lion": deepspeed("Lion") + optax(lambda o: o.lion(1e-4)),
    "ademamix": optax(lambda o: o.contrib.ademamix(1e-3)),
    "ftrl": keras("Ftrl"),
    "adabelief": optax(lambda o: o.adabelief(1e-3)),
    "adan": optax(lambda o: o.adan(1e-3)),
    "adopt": optax(lambda o: o.contrib.adopt(1e-3)),
    "schedule_free_adamw": schedule_free("AdamW")
    + optax(lambda o: o.contrib.schedule_free_adamw()),
    "schedule_free_sgd": schedule_free("SGD") + optax(lambda o: o.contrib.schedule_free_sgd()),
    "lamb": optax(lambda o: o.lamb(1e-5)),
    "lars": optax(lambda o: o.lars(1e-3)),
    "adafactor": torch_optim("Adafactor", lr=1e-5)
    + optax(lambda o: o.adafactor(1e-5, min_dim_size_to_factor=2)),
    "prodigy": package("prodigyopt.Prodigy", d_coef=1e-6)
    + optax(lambda o: o.contrib.prodigy(estim_lr_coef=1e-6)),
    # No peer has this rule; torch's Adagrad stands in for it on sparse rows.
    "rowwise_adagrad": [],
}

RULES = {rule: optstep(rule, **OPTIONS.get(rule, {})) + peers for rule, peers in PEERS.items()}
