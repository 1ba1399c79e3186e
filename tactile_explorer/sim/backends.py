"""Choose the contact backend."""

from tactile_explorer.assets.parts import Parts
from tactile_explorer.config import TaskConfig
from tactile_explorer.sim.contact import Contacts, GeometricContacts


def make_contacts(parts: Parts, task: TaskConfig) -> Contacts:
    if task.backend == "pybullet" or task.render_pybullet:
        from tactile_explorer.sim.pybullet_contact import PyBulletContacts

        return PyBulletContacts(parts, task)
    return GeometricContacts(parts, task)
