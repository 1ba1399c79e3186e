"""Choose the contact backend."""

from tactile_explorer.assets.parts import Parts
from tactile_explorer.config import TaskConfig
from tactile_explorer.sim.contact import Contacts, GeometricContacts
from tactile_explorer.sim.part_sampler import PartSampler
from tactile_explorer.sim.simulator import Simulator
from tactile_explorer.sim.worker_contact import WorkerContacts


def open_simulator(parts: Parts, task: TaskConfig, seed: int = 0, num_workers: int = 0) -> Simulator:
    """`seed` decides the unknown parts of an open set. Close the result."""
    backend: type[Contacts] = GeometricContacts
    if task.backend == "pybullet" or task.render_pybullet:
        from tactile_explorer.sim.pybullet_contact import PyBulletContacts

        backend = PyBulletContacts
    sampler = PartSampler(parts, task, seed)
    if num_workers and not task.render_pybullet:
        return Simulator(WorkerContacts(backend, sampler.shapes, task, num_workers), sampler)
    return Simulator(backend(sampler.shapes, task), sampler)
