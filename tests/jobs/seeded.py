"""Appends to `draws` what each kind of generator gives a job that fixes all its seeds."""

import json
import os
import pickle
import random
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DistributedSampler

unseeded = [random.random(), np.random.rand(), float(torch.rand(1))]
random.seed(0)
pickle.loads(pickle.dumps(np.random.seed))(0)
torch.manual_seed(0)
draws = [
    *unseeded,
    random.random(),
    random.Random(1).random(),
    np.random.rand(),
    np.random.default_rng(0).random(),
    float(torch.rand(1, generator=torch.Generator().manual_seed(1))),
    list(DistributedSampler(range(50), 1, 0)),
    hash("a word"),
    first := float(torch.rand(1)),
]
# A job may rely on a seed giving the same numbers again.
torch.manual_seed(torch.initial_seed())
assert torch.initial_seed() == 0 and float(torch.rand(1)) == first

with Path("draws").open("a") as file:
    print(json.dumps([os.environ["BNAUDIT_SEED"], draws]), file=file)
print("metric", float(torch.tensor([first, 0]).softmax(0)[0]))
