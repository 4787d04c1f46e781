"""Installs fluid in an empty environment outside the checkout, and uses it there."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NOT_SOURCE = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")


def run(*command, folder, environment=None):
    print("+", *command, flush=True)
    done = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}That failed with status {done.returncode}.")
    return done.stdout


def packaged(kind, source):
    """The URL to install from. A wheel is built from the sdist, and so checks both."""
    if kind == "git":
        author = ("-c", "user.name=check", "-c", "user.email=check@example.invalid")
        for arguments in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Check"]):
            run("git", *arguments, folder=source)
        # After a package's name, pip 23 refuses a URL with no host.
        return source.as_uri().replace("file://", "git+file://localhost")
    options, pattern = (["--sdist"], "*.tar.gz") if kind == "sdist" else ([], "*.whl")
    run(sys.executable, "-m", "build", "--quiet", *options, folder=source)
    return next((source / "dist").glob(pattern)).as_uri()


def source_files(source):
    """Where each file of the package must land, whether or not pyproject.toml remembers it."""
    folders = tomllib.loads((source / "pyproject.toml").read_text())["tool"]["setuptools"]
    return [
        Path(*package.split("."), path.relative_to(source / folder))
        for package, folder in folders["package-dir"].items()
        for path in (source / folder).rglob("*")
        if path.is_file()
    ]


def write_extension(folder):
    """The package of docs/extending.md. Gives the commands that the page runs on it."""
    blocks = dict(re.findall(r"(?s)```(\w+)\n(.*?)```", (ROOT / "docs/extending.md").read_text()))
    folder.mkdir()
    for name, language in (
        ("squash.py", "python"),
        ("pyproject.toml", "toml"),
        ("model.mlir", "mlir"),
    ):
        (folder / name).write_text(blocks[language])
    return [line.split() for line in blocks["sh"].splitlines()]


def check(options, folder):
    source = shutil.copytree(ROOT, folder / "source", ignore=NOT_SOURCE)
    expected, url = source_files(source), packaged(options.kind, source)
    run(options.python, "-m", "venv", "empty venv", folder=folder)
    programs = folder / "empty venv" / "bin"
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "FLUID_"))}
    environment = inherited | {"FLUID_CACHE_DIR": str(folder / "cache")}
    if options.cc:
        environment |= {"PATH": str(programs), "CC": ""}

    def install(requirement):
        pip = programs / "python", "-m", "pip", "--quiet", "--disable-pip-version-check"
        run(*pip, "install", requirement, folder=folder, environment=inherited)

    def use(program, *arguments, at=folder):
        return run(programs / program, *arguments, folder=at, environment=environment)

    # No other extra yet, so that a missing dependency shows.
    install(f"fluid-compiler{'[cc]' if options.cc else ''} @ {url}")
    (site,) = programs.parent.glob("lib/python*/site-packages")
    if missing := [str(path) for path in expected if not (site / path).exists()]:
        sys.exit(f"The package lacks {', '.join(missing)}.")
    script = shutil.copy(ROOT / "tests" / "installed_use.py", folder)
    print(use("python", script, "training"))

    install(f"fluid-compiler[onnx] @ {url}")
    print(use("python", script, "model"))

    commands = write_extension(extension := folder / "extension")
    install(extension)
    for command in commands:
        if "fluid.softsign" not in use(*command, at=extension):
            sys.exit("The extension's rule was not applied.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", nargs="?", choices=["wheel", "sdist", "git"], default="wheel")
    parser.add_argument("--python", default=sys.executable, help="the interpreter to install for")
    parser.add_argument("--cc", action="store_true", help="use the cc extra, with nothing on PATH")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        check(options, Path(folder))
    print(f"Installing from {options.kind} works.")


if __name__ == "__main__":
    main()
