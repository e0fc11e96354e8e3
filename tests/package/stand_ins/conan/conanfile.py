"""Offers the system's Eigen as a Conan package, so that the recipe can be tested with no remote."""

from conan import ConanFile
from conan.tools.files import copy


class Eigen(ConanFile):
    name = "eigen"
    version = "3.4.0"
    package_type = "header-library"

    def package(self) -> None:
        copy(self, "*", "/usr/include/eigen3", f"{self.package_folder}/include")

    def package_info(self) -> None:
        self.cpp_info.set_property("cmake_file_name", "Eigen3")
        self.cpp_info.set_property("cmake_target_name", "Eigen3::Eigen")
