from common.cli.commands import list_commands

list_commands(
    "stack_cube",
    {
        "train": "Train the arm from its cameras: to stack, or another task",
        "evaluate": "Measure and record a policy",
        "export": "Write a policy as ONNX",
        "deploy": "Stack with a real SO-101, or rehearse that in MuJoCo",
        "record": "Save rehearsed episodes as a LeRobot dataset",
    },
)
