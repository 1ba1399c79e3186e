from common.cli.commands import list_commands

list_commands(
    "tactile_explorer",
    {
        "train": "Train an explorer and a discriminator together",
        "evaluate": "Measure a policy, or any pair of explorer and discriminator",
        "classify": "Name the object in recorded touch grids",
        "identify": "Name and locate a part with the touch probe of a GRBL machine",
    },
)
