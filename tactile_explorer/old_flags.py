"""The flags of TANDEM's training script that we spell differently."""

from common.cli.flags import Ignored, OldFlags, switch

OLD_FLAGS: OldFlags = {
    "explorer_lr": "learning_rate",
    "prod_mode": "track",
    "n_minibatch": "num_minibatches",
    "dataset": "objects",
    "gae": switch({"advantage": "gae"}, {"advantage": "returns"}),
    "kle_stop": switch({"kl_guard": "stop_epoch"}),
    "kle_rollback": switch({"kl_guard": "rollback_epoch"}),
    "all_in_one": switch({"explorer": "all_in_one"}),
    "env_name": Ignored("there is one env"),
    "tactile_sim": Ignored("the finger senses contact only"),
    "debug": Ignored("log.txt holds every figure"),
    "log_dir": Ignored("logs go to the run folder"),
}
