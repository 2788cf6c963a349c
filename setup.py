"""Build each Cython kernel once per CPU variant. Everything else is in pyproject.toml."""

import os
import platform
import sysconfig
from copy import copy
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

KERNELS = Path("statsmodels_agg", "_kernels")
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "initializedcheck": False,
    "auto_pickle": False,
}

# -fno-trapping-math lets loops with selects vectorise and changes no result. -ffast-math would break vecmath.h.
COMMON_FLAGS = {
    "unix": ["-O3", "-g0", "-fno-trapping-math", "-fno-math-errno", "-fno-wrapv", "-Wno-unused-function"],
    "msvc": ["/O2"],
}
VARIANT_FLAGS = {
    "baseline": {"unix": [], "msvc": []},
    "avx2": {"unix": ["-mavx2", "-mfma"], "msvc": ["/arch:AVX2"]},
    "avx512": {
        "unix": ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mfma", "-mprefer-vector-width=512"],
        "msvc": ["/arch:AVX512"],
    },
}


def targets_x86() -> bool:
    """Whether the build is for x86-64 alone; a macOS universal build is not."""
    architectures = os.environ.get("ARCHFLAGS") or sysconfig.get_config_var("CFLAGS") or ""
    return platform.machine().lower() in ("x86_64", "amd64") and "arm64" not in architectures


class BuildVariants(build_ext):
    """Add each variant's flags, and compile in parallel."""

    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()

    def build_extension(self, ext: Extension) -> None:
        compiler = "msvc" if self.compiler.compiler_type == "msvc" else "unix"
        variant = ext.name.split(".")[-2]
        ext.extra_compile_args = COMMON_FLAGS[compiler] + VARIANT_FLAGS[variant][compiler]
        # The variants share a C file, so each needs a folder of its own for the object file.
        builder = copy(self)
        builder.build_temp = os.path.join(self.build_temp, variant)
        build_ext.build_extension(builder, ext)


def extensions() -> list[Extension]:
    variants = list(VARIANT_FLAGS) if targets_x86() else ["baseline"]
    headers = [path.as_posix() for path in KERNELS.glob("*.h")]
    prefix = ".".join(KERNELS.parts)
    sources = [Extension(f"{prefix}.{pyx.stem}", [pyx.as_posix()]) for pyx in sorted(KERNELS.glob("*.pyx"))]
    built = []
    for source in cythonize(sources, build_dir="build", compiler_directives=DIRECTIVES):
        name = source.name.rpartition(".")[2]
        for variant in ["baseline"] if name == "cpu" else variants:
            built.append(
                Extension(f"{prefix}.{variant}.{name}", source.sources, include_dirs=[str(KERNELS)], depends=headers)
            )
    return built


setup(ext_modules=extensions(), cmdclass={"build_ext": BuildVariants})
