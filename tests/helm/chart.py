"""Running Helm on the chart."""

import json
import os
import re
import subprocess

import yaml

from tests.support import ROOT, program

CHART = ROOT / "helm/hoofprint"
EXAMPLES = {path.stem.removesuffix("-values"): path for path in sorted(CHART.glob("ci/*.yaml"))}


def run(name, *arguments, input="", kubeconfig=os.devnull):
    """Run helm or kubectl, never on a cluster of the user's."""
    clean = {k: v for k, v in os.environ.items() if not k.startswith(("HELM_", "KUBERNETES_"))}
    return subprocess.run(
        [program(name), *map(str, arguments)],
        input=input,
        env=clean | {"KUBECONFIG": str(kubeconfig)},
        capture_output=True,
        text=True,
    )


def output(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def template(example="minimal", *, chart=CHART, **values):
    """The same as `first_try`, after giving the secrets that the chart asks for."""
    done = first_try(example, chart, values)
    if asked := secrets_asked_for(done):
        given = values.get("secrets", {}) | {name: name + 32 * "x" for name in asked}
        return first_try(example, chart, values | {"secrets": given})
    return done


def secrets_asked_for(done):
    request = re.search(r"Set (.*), as text or as an existingSecret", done.stderr)
    return re.findall(r"secrets\.(\w+)", request[1]) if request else []


def first_try(example, chart, values):
    """The CompletedProcess of `helm template`, with these values over an example's."""
    files = ["--values", EXAMPLES[example], "--values", "-"]
    arguments = ["template", "jobs", chart, "--namespace", "shop", *files]
    return run("helm", *arguments, input=json.dumps(values))


def render(*arguments, **values):
    return Manifests(yaml.safe_load_all(output(template(*arguments, **values))))


class Manifests(list):
    def one(self, kind, name="jobs-hoofprint"):
        [found] = [m for m in self if (m["kind"], m["metadata"]["name"]) == (kind, name)]
        return found

    @property
    def kinds(self):
        return {manifest["kind"] for manifest in self}

    @property
    def pod(self):
        return self.one("Deployment")["spec"]["template"]["spec"]

    @property
    def settings(self):
        return self.one("ConfigMap")["data"]
