"""weaver-core's ParticleNets, trained to the end with their paper's optimiser and schedule."""

import time

import torch

from benchmarks import peers
from skjet._training import heap
from skjet._training.schedules import one_cycle

#: The network and the peak learning rate of arXiv:1902.08570.
NETWORKS = {
    "weaver-core ParticleNet": (peers.PARTICLENET, 3e-3),
    "weaver-core ParticleNet-Lite": (peers.PARTICLENET_LITE, 5e-3),
}
# Its fastest on a CPU. In a short run the paper's 384 and 1,024 would also give too few steps.
_BATCH_SIZE = 32


def train_and_score(name, epochs, train, X_test, seed, compiled):
    """The CPU seconds of the training steps alone, and the scores of the test jets."""
    heap._configure(heap._KEEP)
    torch.manual_seed(seed)
    options, lr = NETWORKS[name]
    network = peers.weaver_particlenet(compile_model=compiled, **options)
    network.trimmer._counter += network.trimmer.warmup_steps  # trim from the first step
    inputs, y = peers.featurized_arguments(network, train[0]), torch.tensor(train[1]).long()
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(y)).split(_BATCH_SIZE)]
    optimizer = torch.optim.AdamW(network.parameters(), lr, weight_decay=1e-4, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda i: one_cycle(i / len(batches)))
    run = torch.compile(network, dynamic=False) if compiled else network
    start = time.process_time()
    for rows in batches:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(run(*(x[rows] for x in inputs)), y[rows]).backward()
        optimizer.step()
        schedule.step()
    seconds = time.process_time() - start
    tests = zip(*(x.split(4) for x in peers.featurized_arguments(network, X_test)), strict=True)
    with torch.no_grad():
        logits = torch.cat([network.eval()(*arguments) for arguments in tests])
    return seconds, (logits[:, 1] - logits[:, 0]).numpy()
