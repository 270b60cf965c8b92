"""Puts one platform's binary in the wheel, and tags the wheel for that platform."""

import os
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The Linux binaries are static, so they suit any C library.
TAGS = {
    "linux-amd64": "manylinux_2_17_x86_64.musllinux_1_1_x86_64",
    "linux-arm64": "manylinux_2_17_aarch64.musllinux_1_1_aarch64",
    "darwin-amd64": "macosx_12_0_x86_64",
    "darwin-arm64": "macosx_12_0_arm64",
}


class Hook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        binary = Path(os.environ["MILLRACE_BINARY"])  # Named OS-ARCH/millrace.
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + TAGS[binary.parent.name]
        build_data["force_include"][str(binary)] = "millrace/bin/millrace"
        build_data["force_include"][str(Path(self.root).parent / "LICENSE")] = "millrace/LICENSE"
