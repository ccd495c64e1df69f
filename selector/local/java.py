"""Java and Apache Kafka's jars."""

import functools
import re
import shutil
import subprocess
from pathlib import Path

from selector.local.cache import cached, from_conda_forge
from selector.local.process import Process

KAFKA_VERSION = "4.4.0"
_OLDEST_JAVA = 25

# A fetched JDK has roots of its own, which leave out any that this machine adds for a proxy.
_SYSTEM_ROOTS = Path("/etc/ssl/certs/java/cacerts")


def java_command(main_class: str, *args: str) -> list[str]:
    """The command that runs a class with Kafka's jars on its path."""
    return [
        _java_program(),
        "-Xmx1g",
        "-XX:+UseSerialGC",
        f"-Dlog4j2.configurationFile={Path(__file__).with_name('log4j2.properties').as_uri()}",
        f"--class-path={kafka_jars() / '*'}",
        main_class,
        *args,
    ]


def kafka_jars() -> Path:
    return maven_jars(f"kafka-{KAFKA_VERSION}", Path(__file__).with_name("pom.xml"))


def maven_jars(name: str, pom: Path) -> Path:
    """The folder that holds what the project depends on."""
    return cached(name, functools.partial(_fetch_jars, pom)) / "lib"


def _fetch_jars(pom: Path, folder: Path) -> None:
    command = [
        shutil.which("mvn") or str(_fetched_jdk() / "bin/mvn"),
        "--batch-mode",
        "--quiet",
        f"--file={shutil.copy(pom, folder)}",
        f"-Dkafka.version={KAFKA_VERSION}",
        "-DoutputDirectory=lib",
        "-DincludeScope=runtime",
        *([f"-Djavax.net.ssl.trustStore={_SYSTEM_ROOTS}"] if _SYSTEM_ROOTS.exists() else []),
        "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies",
    ]
    java_home = Path(_java_program()).resolve().parents[1]
    # On macOS the java on PATH is a launcher outside any JDK, and Maven finds the JDK by itself.
    env = {"JAVA_HOME": str(java_home)} if (java_home / "release").exists() else {}
    Process("Maven", command, folder, env).run()


@functools.cache
def _java_program() -> str:
    found = shutil.which("java")
    return found if found and _version(found) >= _OLDEST_JAVA else str(_fetched_jdk() / "bin/java")


def _version(java: str) -> int:
    answer = subprocess.run([java, "--version"], capture_output=True, text=True).stdout
    return int(match[0]) if (match := re.search(r"\d+", answer)) else 0


def _fetched_jdk() -> Path:
    return from_conda_forge(f"java-{_OLDEST_JAVA}", "openjdk>=25,<26", "maven>=3,<4")
