"""Models to step. Each is a function from a type to parameters and, if their gradients change
between steps, the untimed function that changes them."""

import functools
import itertools
import math

import torch


def noise(shape, dtype, seed, offset=0):
    """Random values with none so small that a peer would meet denormals."""
    count = math.prod(shape) + offset
    values = torch.randn(min(count, 65521), generator=torch.Generator().manual_seed(seed))
    values = (0.01 * values + 1e-4 * values.sign()).to(dtype)
    return values.repeat(math.ceil(count / len(values)))[offset:count].view(shape)


def fixed(shapes, offset=0, mostly_zero=False):
    def make(dtype):
        params = []
        for index, shape in enumerate(shapes):
            param = torch.nn.Parameter(noise(shape, dtype, 2 * index, offset))
            param.grad = noise(shape, dtype, 2 * index + 1, offset)
            if mostly_zero:
                param.grad[torch.arange(shape[0]) % 100 != 0] = 0
            params.append(param)
        return params, None

    return make


def gpt2_shapes(width=768):
    """GPT-2 small: 124,439,808 parameters in 148 tensors."""
    norm = [(width,), (width,)]
    attention = [(width, 3 * width), (3 * width,), (width, width), (width,)]
    mlp = [(width, 4 * width), (4 * width,), (4 * width, width), (width,)]
    return [(50257, width), (1024, width), *12 * (norm + attention + norm + mlp), *norm]


def resnet50_shapes():
    """ResNet-50: 25,557,032 parameters in 161 tensors."""

    def conv_and_norm(inputs, outputs, kernel):
        return [(outputs, inputs, kernel, kernel), (outputs,), (outputs,)]

    shapes, channels = conv_and_norm(3, 64, 7), 64
    for width, blocks in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for block in range(blocks):
            shapes += conv_and_norm(channels, width, 1) + conv_and_norm(width, width, 3)
            shapes += conv_and_norm(width, 4 * width, 1)
            if block == 0:
                shapes += conv_and_norm(channels, 4 * width, 1)
            channels = 4 * width
    return [*shapes, (1000, channels), (1000,)]


SPARSE_ROWS = 4096
SPARSE_BATCHES = 32


def embedding(dtype):
    """Other rows at each step, so that they come from memory as they would in training."""
    shape = (1 << 20, 64)
    table = torch.nn.Parameter(noise(shape, dtype, 0))
    values = noise((SPARSE_ROWS, shape[1]), dtype, 1)
    generator = torch.Generator().manual_seed(0)
    batches = itertools.cycle(
        torch.randint(shape[0], (SPARSE_BATCHES, 1, SPARSE_ROWS), generator=generator)
    )

    def next_gradient():
        table.grad = torch.sparse_coo_tensor(next(batches), values, shape, check_invariants=False)

    return [table], next_gradient


def training(*widths):
    """An MLP that learns a random linear teacher, with a forward and backward pass each step."""

    def make(dtype):
        torch.manual_seed(0)
        layers = []
        for inputs, outputs in itertools.pairwise(widths):
            layers += [torch.nn.Linear(inputs, outputs, dtype=dtype), torch.nn.GELU()]
        model = torch.nn.Sequential(*layers[:-1])
        teacher = torch.randn(widths[0], widths[-1], dtype=dtype)

        def backward():
            batch = torch.randn(128, widths[0], dtype=dtype)
            model.zero_grad()
            torch.nn.functional.cross_entropy(model(batch), (batch @ teacher).argmax(1)).backward()

        return list(model.parameters()), backward

    return make


MATRICES = [(128, 128), (333, 257), (768, 768), (2048, 2048), (512, 128), (301, 1001), (3072, 768)]

# All sides share the largest models, whose pages take longer to map than to step.
WORKLOADS = {
    "1k": fixed([(32, 32)]),
    "mlp": fixed([(256, 784), (256,), (128, 256), (128,), (10, 128), (10,)]),
    "256k": fixed([(512, 512)]),
    "1M": fixed([(1024, 1024)]),
    "500x256": fixed(500 * [(256,)]),
    "64M": functools.cache(fixed([(8192, 8192)])),
    **{f"{rows}x{columns}": fixed([(rows, columns)]) for rows, columns in MATRICES},
    "small-layers": fixed(3 * [(384, 128), (128, 128), (512, 128), (128, 512)]),
    "resnet50": fixed(resnet50_shapes()),
    "gpt2": functools.cache(fixed(gpt2_shapes())),
    "odd-1M": fixed([(1_000_003,)]),
    "misaligned-1M": fixed([(1024, 1024)], offset=1),
    "mostly-zero-1M": fixed([(1024, 1024)], mostly_zero=True),
    "embedding": embedding,
    "mlp-235k": training(784, 256, 128, 10),
    "mlp-6M": training(784, 2048, 2048, 10),
}
