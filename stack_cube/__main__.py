from common.cli.commands import list_commands

list_commands(
    "stack_cube",
    {
        "train": "Train the arm to stack from its cameras",
        "evaluate": "Measure and record a policy",
        "export": "Write a policy as ONNX",
        "deploy": "Stack with a real SO-101, or rehearse that in MuJoCo",
    },
)
