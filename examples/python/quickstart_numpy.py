import numpy as np

import optstep

x = np.linspace(0, 3, 50)
y = 2 * x + 1
line = {"slope": np.zeros(()), "intercept": np.zeros(())}
optimizer = optstep.Optimizer("adam", line, lr=0.1)

for _ in range(500):
    miss = line["slope"] * x + line["intercept"] - y
    optimizer.step({"slope": (miss * x).mean(), "intercept": miss.mean()})
print(f"y = {line['slope']:.2f} x + {line['intercept']:.2f}")
