"""Train a small classifier with PyTorch: python examples/classify_torch.py [LIST_OR_FOLDER]"""

import torch
from shapes import report, task_from_arguments
from torch import nn

import headrace as hr

with task_from_arguments() as task:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = nn.Sequential()
    for inputs, outputs in ((3, 16), (16, 32), (32, 64)):
        model.extend([nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()])
    model.extend([nn.Flatten(), nn.Linear(64 * 6 * 6, max(task.classes, 2))]).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)

    with hr.Loader(task.train, memory=task.memory, to="torch", device=device) as loader:
        for epoch in range(task.epochs):
            for batch in loader:
                optimizer.zero_grad()
                loss = nn.functional.cross_entropy(model(batch["image"]), batch["label"])
                loss.backward()
                optimizer.step()
            print(f"epoch {epoch}: loss {loss.item():.3f}")

    model.eval()
    with hr.Loader(task.test, memory=task.memory, to="torch", device=device) as held_out, torch.no_grad():
        hits = [hit for b in held_out for hit in (model(b["image"]).argmax(1) == b["label"]).tolist()]
    report(task, loader, hits)
