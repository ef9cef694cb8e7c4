"""Downloads Debian's packages. Private package lists leave the system's apt as it is."""

import platform

from kit.corpus import call, output_of

_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def _mirror():
    """Where this machine gets Debian's main archive."""
    wanted = ("--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian")
    addresses = output_of("apt-get", "indextargets", *wanted).split()
    if not addresses:
        raise RuntimeError("apt knows no mirror of Debian; run apt-get update")
    return addresses[0]


class Apt:
    """An apt that keeps everything in `folder`, and for which nothing is installed."""

    def __init__(self, folder, architecture="amd64", unstable=False):
        self.folder = folder
        for part in ("lists", "archives"):
            (folder / part / "partial").mkdir(parents=True)
        settings = {
            "APT::Architecture": architecture,
            "APT::Architectures": architecture,
            "Dir::State::Lists": folder / "lists",
            "Dir::State::status": "/dev/null",
            "Dir::Cache": folder,
            "Debug::NoLocking": "true",
        }
        if unstable:
            sources = folder / "sources.list"
            sources.write_text(f"deb [signed-by={_KEYRING}] {_mirror()} unstable main\n")
            settings |= {"Dir::Etc::SourceList": sources, "Dir::Etc::SourceParts": "/dev/null"}
        self.options = [f"-o{key}={value}" for key, value in settings.items()]
        self._get("update")

    def ask(self, *question):
        """What `apt-cache` answers."""
        return output_of("apt-cache", *self.options, *question)

    def download(self, *names):
        """The file of each package."""
        self._get("download", *names)
        return [next(self.folder.glob(f"{name}_*.deb")) for name in names]

    def download_with_dependencies(self, *names):
        self._get("install", "--download-only", "--no-install-recommends", *names)
        return sorted(self.folder.glob("archives/*.deb"))

    def source(self, name, release=None):
        """The upstream tarball of a source package, by default from this machine's release."""
        release = release or platform.freedesktop_os_release()["VERSION_CODENAME"]
        sources = self.folder / "source.list"
        sources.write_text(f"deb-src [signed-by={_KEYRING}] {_mirror()} {release} main\n")
        only = [f"-oDir::Etc::SourceList={sources}", "-oDir::Etc::SourceParts=/dev/null"]
        self._get(*only, "update", "--no-list-cleanup")
        self._get(*only, "source", "--download-only", "--tar-only", name)
        return next(self.folder.glob(f"{name}_*.orig.tar.?z"))

    def _get(self, *arguments):
        call("apt-get", *self.options, "-qq", *arguments, cwd=self.folder)
