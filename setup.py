"""Add the start-up hook to the package that setup.cfg describes."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

HOOK = "import onmt_clip4cap.plugin.hook as hook; hook.install()\n"


class BuildWithHook(build_py):
    """Ship a ``.pth`` file, which Python runs at start-up: OpenNMT-py has no plugin hook."""

    def run(self) -> None:
        super().run()
        # An editable wheel is packed from install_lib, and ignores build_lib.
        install = self.get_finalized_command("install")
        folder = Path(install.install_lib if self.editable_mode else self.build_lib)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "onmt_clip4cap.pth").write_text(HOOK)


setup(cmdclass={"build_py": BuildWithHook})
