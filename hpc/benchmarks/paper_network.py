"""Training steps of the paper's network on patches at nside 1024, beside its plain Conv1d form.

OMP_NUM_THREADS=1 python hpc/benchmarks/paper_network.py
"""

import time

import torch
from plain_network import plain_copy

from cmbhpc.models.flipout import GaussianHead, gaussian_nll
from cmbhpc.models.pseudo_conv import PseudoConvBody
from cmbhpc.training.batches import Batch

BATCH, REPEATS = 16, 5
centre, spread = torch.zeros(3), torch.ones(3)
body, head = PseudoConvBody("average"), GaussianHead(256, 5, paper=True, bayesian=True)
plain = plain_copy(body)
forms = {
    "plain": (plain, lambda maps: plain((maps - centre[:, None]) / spread[:, None])),
    "cmbhpc": (body, lambda maps: body(maps, None, centre, spread)),
}
for pixels in (128**2, 512**2):
    maps, targets, rates = torch.randn(BATCH, 3, pixels), torch.randn(BATCH, 5), {}
    batch = Batch(targets, BATCH, slice(None), torch.Generator())
    for name, (module, features) in forms.items():
        optimiser, seconds = torch.optim.Adam([*module.parameters(), *head.parameters()], 1e-4), []
        for _ in range(1 + REPEATS):
            started = time.perf_counter()
            optimiser.zero_grad()
            (gaussian_nll(*head(features(maps), batch), targets).mean() + head.kl()).backward()
            optimiser.step()
            seconds.append(time.perf_counter() - started)
        rates[name] = BATCH / min(seconds[1:])
    print(
        f"{pixels:,} pixels: {rates['plain']:.1f} and {rates['cmbhpc']:.1f} patches a second,"
        f" {rates['cmbhpc'] / rates['plain']:.1f} times"
    )
