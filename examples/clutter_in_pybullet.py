"""Generate cluttered scenes with the shipped policy, and simulate one in a PyBullet world of your own."""

import math
from pathlib import Path

import pybullet

import cluttergen
from cluttergen.generation import generate


def main(out: Path = Path("runs/example_scenes")) -> float:
    generate(out=out, count=2, num_objects=6, num_workers=0)  # objects="my_objects" uses your files.
    client = pybullet.connect(pybullet.DIRECT)
    pybullet.setGravity(0, 0, -9.8, physicsClientId=client)
    bodies = cluttergen.load_scene(out / "scene_000000.json", client).objects

    def positions() -> list[tuple[float, float, float]]:
        return [pybullet.getBasePositionAndOrientation(body, physicsClientId=client)[0] for body in bodies]

    before = positions()
    for _ in range(480):
        pybullet.stepSimulation(physicsClientId=client)
    moved_m = max(map(math.dist, before, positions()))
    pybullet.disconnect(client)
    print(f"In two seconds, none of the {len(bodies)} objects moved by more than {1000 * moved_m:.1f} mm.")
    return moved_m


if __name__ == "__main__":
    main()
