"""The names, arguments and settings that each release offered are still there."""

import json
from pathlib import Path

import pytest

from tests.fixtures.surface import describe

RELEASES = sorted((Path(__file__).parent / "fixtures").glob("release_*.json"))


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_a_program_written_against_a_release_finds_what_it_used(release, vulkan):
    for name, then in json.loads(release.read_text()).items():
        now = describe(name)
        for member, parameters in then.items():
            assert member in now, f"{name} lost {member}"
            if parameters is not None:
                kept, added = now[member][: len(parameters)], now[member][len(parameters) :]
                catch_all = parameters[-1:] in (["settings="], ["kwargs="])
                assert all(
                    new in (old, old + "=")
                    for old, new in zip(parameters[: -1 if catch_all else None], kept, strict=False)
                ), (name, member)
                assert len(kept) == len(parameters), (name, member)
                assert all(parameter.endswith("=") for parameter in added), (name, member)
