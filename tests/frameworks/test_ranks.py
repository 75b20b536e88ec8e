"""DDP, FSDP2, distributed checkpoints and DeepSpeed, on two processes that talk through gloo."""

import math
import multiprocessing
import os

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.testing import assert_close

import optstep
import optstep.torch as optim

RANKS = 2
OPTIONS = {"lr": 0.02, "weight_decay": 0.1}


def join(ranks, store):
    rank = ranks.get()
    os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(RANKS)}
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "DS_ACCELERATOR": "cpu"}
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)


@pytest.fixture(scope="module")
def on_ranks(tmp_path_factory):
    """Calls a function on every rank. Each waits for the others, so none takes two calls."""
    context = multiprocessing.get_context("spawn")
    ranks = context.SimpleQueue()
    for rank in range(RANKS):
        ranks.put(rank)
    with context.Pool(RANKS, join, (ranks, tmp_path_factory.mktemp("ranks") / "store")) as pool:
        yield lambda call, *arguments: pool.starmap_async(call, [arguments] * RANKS, 1).get(300)


def make_model():
    """Its sizes do not divide by two, and one rank has none of the last layer."""
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(4, 7), torch.nn.Tanh(), torch.nn.Linear(7, 1))


def in_groups(model):
    params = list(model.parameters())
    return [{"params": params[::2]}, {"params": params[1::2], "weight_decay": 0.0}]


def loss_of(model, step):
    x = torch.randn(8, 4, generator=torch.Generator().manual_seed(RANKS * step + dist.get_rank()))
    return (model(x) - x.sum(1, keepdim=True)).square().mean()


def wrapped(kind):
    if kind == "ddp":
        return torch.nn.parallel.DistributedDataParallel(make_model())
    if kind == "fsdp2":
        return fully_shard(make_model(), mesh=init_device_mesh("cpu", (RANKS,)))
    mesh = init_device_mesh("cpu", (RANKS, 1), mesh_dim_names=("replicate", "shard"))
    return fully_shard(make_model(), mesh=mesh)


def fit(model, optimizer, steps):
    """Returns each step's loss and gradient norm. The gradient is clipped to 0.5."""
    history = []
    for step in steps:
        optimizer.zero_grad()
        (loss := loss_of(model, step)).backward()
        if isinstance(optimizer, optim.AdamW):
            optimizer.step()
            norm = optimizer.get("grad_norm")
        else:
            norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            norm = (norm.full_tensor() if hasattr(norm, "full_tensor") else norm).item()
            optimizer.step()
        history += [loss.item(), norm]
    return history


def follow_torch_and_resume(kind, folder):
    def start(make, **options):
        model = wrapped(kind)
        return model, make(in_groups(model), eps=0.01, **OPTIONS, **options)  # eps feels the clip

    expected = fit(*start(torch.optim.AdamW), range(6))
    first = start(optim.AdamW, clip_norm=0.5)
    history = fit(*first, range(3))
    dcp.save(
        dict(zip(("model", "optim"), get_state_dict(*first), strict=True)), checkpoint_id=folder
    )
    history += fit(*first, range(3, 6))
    assert history == pytest.approx(expected, rel=1e-5)

    second = start(optim.AdamW, clip_norm=0.5)
    saved = dict(zip(("model", "optim"), get_state_dict(*second), strict=True))
    dcp.load(saved, checkpoint_id=folder)
    set_state_dict(*second, model_state_dict=saved["model"], optim_state_dict=saved["optim"])
    assert fit(*second, range(3, 6)) == history[6:]
    assert_close(second[0].state_dict(), first[0].state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["ddp", "fsdp2", "hybrid"])
def test_has_the_losses_and_norms_of_torch_and_resumes_exactly(on_ranks, kind, tmp_path):
    on_ranks(follow_torch_and_resume, kind, tmp_path)


def refuse_together(kind):
    model = wrapped(kind)
    optimizer = optim.AdamW(model.parameters())
    fit(model, optimizer, range(1))
    parts = [getattr(p, "to_local", p.detach)() for p in model.parameters()]
    before = [part.clone() for part in parts]
    spoiled = dist.get_rank() == 1
    (loss_of(model, 1) * (math.nan if spoiled and kind == "ddp" else 1)).backward()
    if spoiled and kind == "fsdp2":
        model[0].bias.grad.to_local()[0] = math.nan
    with pytest.raises(optstep.NonFiniteError):
        optimizer.step()
    assert_close(parts, before, rtol=0, atol=0)
    assert all(map(math.isfinite, fit(model, optimizer, range(2, 4))))


@pytest.mark.parametrize("kind", ["ddp", "fsdp2"])
def test_a_nan_on_one_rank_is_refused_on_all(on_ranks, kind):
    on_ranks(refuse_together, kind)


def match_whole_tensors_or_refuse():
    taken = set()
    for rule in optstep.rules():
        weights = []
        try:
            for kind in "fsdp2", "ddp":
                model = wrapped(kind)
                optimizer = optim.Optstep([next(model.parameters())], rule, lr=0.01)
                for step in range(3):
                    model.zero_grad()
                    loss_of(model, step).backward()
                    optimizer.step()
                weights += optimizer.eval_params()
        except optstep.OptstepError as error:
            assert "is sharded" in str(error)
            continue
        assert_close(weights[0].full_tensor(), weights[1], msg=rule)
        taken.add(rule)
    assert taken > {"adamw", "sgd", "lion", "schedule_free_adamw"}


def test_a_rule_gives_the_same_on_shards_or_is_refused(on_ranks):
    on_ranks(match_whole_tensors_or_refuse)


def offload(stage, folder):
    import deepspeed

    # DeepSpeed would compile collectives of its own; with those off, nothing may call a compiler.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    os.environ["CXX"] = "false"
    config = {
        "train_micro_batch_size_per_gpu": 8,
        "gradient_clipping": 0.5,
        "zero_optimization": {
            "stage": stage,
            "offload_optimizer": {"device": "cpu", "pin_memory": False},
            "reduce_bucket_size": 1000,
        },
        "zero_force_ds_cpu_optimizer": False,
        "zero_allow_untested_optimizer": True,
    }

    def start(make):
        model = make_model()
        optimizer = make(in_groups(model), **OPTIONS)
        return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]

    def losses(engine, steps):
        history = []
        for step in steps:
            engine.backward(loss := loss_of(engine, step))
            engine.step()
            history.append(loss.item())
        return history

    expected = losses(start(torch.optim.AdamW), range(6))
    first, second = start(optim.DeepSpeedCPUAdam), start(optim.DeepSpeedCPUAdam)
    history = losses(first, range(3))
    first.save_checkpoint(folder)
    history += losses(first, range(3, 6))
    assert history == pytest.approx(expected, rel=1e-5)
    assert history[-1] != loss_of(make_model(), 5).item()
    second.load_checkpoint(folder)
    assert losses(second, range(3, 6)) == history[3:]


@pytest.mark.parametrize("stage", [2, 3])
def test_deepspeed_offload_has_the_losses_of_torch_and_resumes_exactly(on_ranks, stage, tmp_path):
    on_ranks(offload, stage, str(tmp_path))
