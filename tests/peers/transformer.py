"""Trains a character-level transformer in each precision, and prints final losses beside fp32's.

Weights and gradients are stored in the mode's type. The forward and backward passes compute in
fp32, so any difference comes from what the optimizer holds and is given. The text is the source of
Python's own standard library. Run it with the environment of run.sh:

    pip install . && python tests/peers/transformer.py
"""

import argparse
import sysconfig
from pathlib import Path
from statistics import mean

import torch
from report import table
from torch import bfloat16, float16, float32, nn
from torch.nn.functional import cross_entropy, gelu, scaled_dot_product_attention

from optstep.torch import Optstep

SYMBOLS, WIDTH, HEADS, LAYERS, CONTEXT, BATCH = 128, 64, 4, 2, 32, 16
SCALED = {"dynamic_loss_scale": True}
MODES = {
    "fp32": (float32, {}),
    "fp32, 16-bit state": (float32, {"state_bits": 16}),
    "fp32, 8-bit state": (float32, {"state_bits": 8}),
    "bf16, stochastic rounding": (bfloat16, {}),
    "bf16, master weights": (bfloat16, {"master_weights": True}),
    "bf16, 16-bit state": (bfloat16, {"state_bits": 16}),
    "bf16, 8-bit state": (bfloat16, {"state_bits": 8}),
    "fp16, loss scaling": (float16, SCALED),
    "fp16, loss scaling, master weights": (float16, SCALED | {"master_weights": True}),
}


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        qkv = self.qkv(self.attention_norm(x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = scaled_dot_product_attention(*qkv, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.down(gelu(self.up(self.mlp_norm(x))))


class Transformer(nn.Module):
    def __init__(self, width=WIDTH, layers=LAYERS, context=CONTEXT):
        super().__init__()
        self.symbols = nn.Parameter(0.1 * torch.randn(SYMBOLS, width))
        self.positions = nn.Parameter(0.1 * torch.randn(context, width))
        blocks = [Block(width) for _ in range(layers)]
        self.layers = nn.Sequential(*blocks, nn.LayerNorm(width), nn.Linear(width, SYMBOLS))

    def forward(self, windows):
        """The loss of predicting each character of the windows from those before it."""
        x = nn.functional.embedding(windows[:, :-1], self.symbols) + self.positions
        return cross_entropy(self.layers(x).flatten(0, 1), windows[:, 1:].flatten())


def loss_in_float32(model, windows):
    weights = {name: param.float() for name, param in model.named_parameters()}
    return torch.func.functional_call(model, weights, windows)


def read_text(context=CONTEXT):
    """Windows of text to train on, and others that are held out."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    text = " ".join(word for file in files for word in file.read_text("utf-8").split())
    codes = torch.frombuffer(bytearray(text, "ascii", "replace"), dtype=torch.uint8).long()
    windows = codes.unfold(0, context + 1, context + 1)
    windows = windows[torch.randperm(len(windows), generator=torch.Generator().manual_seed(0))]
    return windows[2048:], windows[:2048]


def train(dtype, options, seed, steps, text):
    """Returns the held-out loss, and the bytes of state for each parameter."""
    training, held_out = text
    torch.manual_seed(seed)
    model = Transformer().to(dtype)
    optimizer = Optstep(model.named_parameters(), lr=4e-3, clip_norm=1, seed=seed, **options)
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (0.1 * steps), 1 - step / steps)
    )
    for _ in range(steps):
        optimizer.zero_grad()
        loss = loss_in_float32(model, training[torch.randint(len(training), (BATCH,))])
        (loss * optimizer.get("loss_scale")).backward()
        optimizer.step()
        scheduler.step()
    count = sum(param.numel() for param in model.parameters())
    with torch.no_grad():
        return loss_in_float32(model, held_out).item(), optimizer.get("state_bytes") / count


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=2)
    arguments = parser.parse_args()
    if min(arguments.steps, arguments.seeds) < 1:
        parser.error("--steps and --seeds must be at least 1")
    torch.set_num_threads(1)  # too small a model to gain from more
    text, rows, baseline = read_text(), [], None
    for name, mode in MODES.items():
        runs = [train(*mode, seed, arguments.steps, text) for seed in range(arguments.seeds)]
        losses = [loss for loss, _ in runs]
        baseline = baseline or losses
        changes = [loss / base - 1 for loss, base in zip(losses, baseline, strict=True)]
        cells = f"{mean(losses):.4f}", f"{mean(changes):+.2%}", f"{max(changes, key=abs):+.2%}"
        rows.append([name, f"{runs[0][1]:.2f}", *cells])
    headings = ["mode", "state bytes a parameter", "held-out loss", "against fp32", "worst seed"]
    print(table(headings, rows))


if __name__ == "__main__":
    main()
