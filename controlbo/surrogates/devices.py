"""Where networks are trained."""

import torch

from experiments_db.vocabulary.errors import InputError


def chosen_device(name: str) -> torch.device:
    """Gives the device that the campaign file names."""
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError('The campaign file has device = "cuda", but torch finds no GPU here.')
    return torch.device(name)
