"""Files that integrate a package into a user's firmware: build-system manifests and SDK examples."""

from firmware_gen.integration.build_systems import generate_build_system_files
from firmware_gen.integration.examples import Example, generate_measuring_example, generate_sdk_example

__all__ = ["Example", "generate_build_system_files", "generate_measuring_example", "generate_sdk_example"]
