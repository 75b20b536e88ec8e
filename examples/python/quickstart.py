import torch

import optstep.torch as optim

torch.manual_seed(0)
x = torch.linspace(-3, 3, 256).unsqueeze(1)
model = torch.nn.Sequential(torch.nn.Linear(1, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
optimizer = optim.AdamW(model.named_parameters(), lr=0.03, clip_norm=1.0)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=500)

for _ in range(500):
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(x), x.sin())
    loss.backward()
    optimizer.step()
    scheduler.step()
print(f"loss {loss.item():.6f}")
