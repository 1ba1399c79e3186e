"""The flags of the original training script that we spell differently."""

from common.cli.flags import Ignored, OldFlags, optional_target_kl, switch

_DERIVED = Ignored("the original worked it out from its other flags too")

OLD_FLAGS: OldFlags = {
    "finite_horizon_gae": switch({"advantage": "finite_horizon"}, {"advantage": "gae"}),
    "target_kl": optional_target_kl,
    "minibatch_size": lambda values: _DERIVED if values == ["0"] else {"minibatch_size": values},
    "batch_size": _DERIVED,
    "num_iterations": _DERIVED,
}
