from common.cli.commands import list_commands

list_commands(
    "cluttergen",
    {
        "train": "Train a policy to build scenes",
        "evaluate": "Measure a policy or a baseline",
        "generate": "Write stable scenes to files",
        "render": "Render scenes as a dataset of labelled images",
    },
)
