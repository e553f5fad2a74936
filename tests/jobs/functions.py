"""Sound and faulty functions for tests/own_code.rs."""

import itertools
import time
from pathlib import Path

import torch
import torch.nn.functional as F

IS_UPGRADED = not torch.__version__.startswith("2.4")
first_calls, timed_calls, noisy_calls, racing_calls = (itertools.count() for _ in range(4))
weights = {}
IS_FIRST_WORKER = not Path("disturbed").exists()


def sound(x):
    return x.softmax(1)


def wrong_first(x):
    return x.softmax(1) * (1 if next(first_calls) else torch.nan)


def wrong_when_timed(x):
    """One call prepares it, and three are runs."""
    return x.softmax(1) * (2 if next(timed_calls) == 4 else 1)


def needs_more_than_y(x):
    powers = (x.float() - x.detach().amax(1, keepdim=True)).exp()
    return (powers / powers.sum(1, keepdim=True).detach()).to(x.dtype)


def too_large_in_f16(x):
    return x.new_empty(2**50) if x.dtype == torch.float16 else x.softmax(1)


def crashes(x):
    raise ValueError("not installed")


def crashes_then_wrong(x):
    return 2 * x.softmax(1) if IS_UPGRADED else crashes(x)


def wrong_after_upgrade(x):
    return x.softmax(1) * (2 if IS_UPGRADED else 1)


def unlucky_at_first(x):
    """Both releases err from 0.3% to 1.2%, but the first calls of the older one are lucky."""
    call = next(noisy_calls) % 20
    return x.softmax(1) * (1.012 if call == (2 if IS_UPGRADED else 19) else 1.003)


def varies_and_worsens(x):
    return x.softmax(1) * (1 + (5e-3 if IS_UPGRADED else 1e-3) + 1e-6 * torch.rand(1))


def with_nan(x, gamma, beta, eps, in_mean):
    mean = x.mean(1) * (torch.nan if in_mean else 1)
    return {"y": F.layer_norm(x, gamma.shape, gamma, beta, eps) * torch.nan, "mean": mean}


def races_in_both(x, gamma, beta, eps):
    """y is always NaN. In both releases the mean is too, but in other calls."""
    call = next(racing_calls)
    return with_nan(x, gamma, beta, eps, call != 1 if IS_UPGRADED else call == 1)


def races_after_upgrade(x, gamma, beta, eps):
    return with_nan(x, gamma, beta, eps, IS_UPGRADED and next(racing_calls) == 1)


def disturbed_once(x):
    """A gate times it, since it needs a fix."""
    if IS_UPGRADED and IS_FIRST_WORKER:
        Path("disturbed").touch()
        time.sleep(0.3)
    return x.softmax(1) * 1.1


def slows_down(x):
    time.sleep(0.3 * IS_UPGRADED)
    return x.softmax(1) * 1.1


def stale_weights(x, gamma, beta, eps):
    gamma, beta = weights.setdefault(gamma.shape, (gamma.clone(), beta.clone()))
    return F.layer_norm(x, gamma.shape, gamma, beta, eps)


def even_rows(x, gamma, beta, eps):
    if len(x) % 2:
        raise NotImplementedError("only an even number of rows")
    return F.layer_norm(x, gamma.shape, gamma, beta, eps)


def only_dbeta(x, gamma, beta, eps, dy):
    if dy is not None:
        return {"dbeta": dy.float().sum(0)}
    return F.layer_norm(x.float(), gamma.shape, gamma, beta, eps).to(x.dtype)


def no_running_var(x, gamma, beta, running_mean, running_var, training, momentum, eps):
    unused = None if running_var is None else running_var.clone()
    return F.batch_norm(x, running_mean, unused, gamma, beta, training, momentum, eps)


def sound_dropout(x, p, training):
    return F.dropout(x, p, training)


def always_drops(x, p):
    return F.dropout(x, p)


def sound_attention(q, k, v, mask, scale):
    return (q @ k.mT * scale + mask).softmax(3) @ v


def bias_detached(q, k, v, mask, scale):
    return sound_attention(q, k, v, mask.detach(), scale)
