"""The chart on a real kube-apiserver. There is no kubelet, so no pod starts."""

import base64
import json
import re
import secrets
import shlex
from functools import partial
from pathlib import Path

import pytest

from tests.helm.chart import CHART, EXAMPLES, output, run, template
from tests.support import Process, free_port, program, wait_for

STRICT_DRY_RUN = ("apply", "--dry-run=server", "--warnings-as-errors", "--filename", "-")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Runs helm or kubectl in the namespace `shop`, which demands Pod Security "restricted"."""
    folder = tmp_path_factory.mktemp("cluster")
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port, token = free_port(), secrets.token_hex()
    address = f"https://127.0.0.1:{port}"
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    output(run("openssl", "genrsa", "-out", folder / "accounts.key", "2048"))
    server = {"server": address, "certificate-authority": str(folder / "certs/apiserver.crt")}
    context = {"cluster": "test", "user": "test", "namespace": "shop"}
    kubeconfig = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": context}],
        "current-context": "test",
    }
    (folder / "kubeconfig").touch(0o600)
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    cluster = partial(run, kubeconfig=folder / "kubeconfig")

    etcd = f"""--data-dir=etcd --listen-client-urls={clients} --advertise-client-urls={clients}
        --listen-peer-urls={peers} --initial-advertise-peer-urls={peers}
        --initial-cluster=default={peers}"""
    api = f"""--etcd-servers={clients} --secure-port={port} --bind-address=127.0.0.1
        --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=certs
        --token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-issuer={address}
        --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key
        --service-cluster-ip-range=10.0.0.0/24"""
    with (
        Process([program("etcd"), *etcd.split()], folder),
        Process([program("kube-apiserver"), *api.split()], folder) as api_server,
    ):
        api_server.wait_until(
            lambda: cluster("kubectl", "get", "--raw=/readyz").returncode == 0, timeout=180
        )
        labels = {f"pod-security.kubernetes.io/{m}": "restricted" for m in ("enforce", "warn")}
        metadata = {"name": "shop", "labels": labels}
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
        output(cluster("kubectl", "create", "--filename", "-", input=json.dumps(namespace)))
        crds = Path(__file__).with_name("operator-crds.yaml")
        output(cluster("kubectl", "create", "--filename", crds))
        wait_for(
            lambda: cluster("kubectl", "get", "servicemonitors,prometheusrules").returncode == 0
        )
        yield cluster


def get(cluster, name):
    return json.loads(output(cluster("kubectl", "get", name, "--output=json")))


def install(cluster, release, example, *options):
    """Install or upgrade, and return the notes."""
    done = cluster(
        "helm", "upgrade", "--install", release, CHART, "--values", EXAMPLES[example], *options
    )
    assert "warn" not in done.stderr.lower()
    return output(done).partition("NOTES:")[2]


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_server_accepts_each_example_without_a_warning(cluster, example):
    output(cluster("kubectl", *STRICT_DRY_RUN, input=output(template(example))))


def test_that_check_would_notice_a_pod_that_is_not_restricted(cluster):
    manifests = output(template(podSecurityContext={"runAsNonRoot": False}))
    done = cluster("kubectl", *STRICT_DRY_RUN, input=manifests)
    assert done.returncode != 0
    assert "PodSecurity" in done.stderr


def test_secrets_outlive_an_upgrade_and_history_an_uninstall(cluster):
    claim = "persistentvolumeclaim/life-hoofprint"
    notes = install(cluster, "life", "minimal")
    first_claim = get(cluster, claim)["metadata"]["uid"]
    generated = get(cluster, "secret/life-hoofprint")["data"]
    commands = [shlex.split(line) for line in re.findall(r"kubectl .* get secret .*", notes)]
    shown = [output(cluster(*command)) for command in commands]
    assert shown == [base64.b64decode(text).decode() for text in generated.values()]
    assert len(set(shown)) == 2

    # Only a bound claim can grow, and nothing binds one here.
    same_claim = ("--set", "persistence.size=10Gi,persistence.storageClass=")
    install(cluster, "life", "everything", *same_claim)
    assert get(cluster, "secret/life-hoofprint")["data"] == generated
    deployment = get(cluster, "deployment/life-hoofprint")
    assert deployment["metadata"]["generation"] == 2
    assert deployment["spec"]["replicas"] == 1
    assert deployment["spec"]["strategy"] == {"type": "Recreate"}

    output(cluster("helm", "uninstall", "life"))
    install(cluster, "life", "minimal")
    kept = get(cluster, claim)["metadata"]
    assert (kept["uid"], kept.get("deletionTimestamp")) == (first_claim, None)


def test_an_upgrade_keeps_the_replicas_that_an_autoscaler_has_set(cluster):
    def replicas_after(*options):
        install(cluster, "fleet", "fleet-console", *options)
        return get(cluster, "deployment/fleet-hoofprint")["spec"]["replicas"]

    assert replicas_after() == 3
    assert replicas_after("--set", "fleetConsole.replicas=4") == 4
    # An autoscaler writes to the same subresource.
    output(cluster("kubectl", "scale", "deployment/fleet-hoofprint", "--replicas=7"))
    assert replicas_after("--set", "fleetConsole.replicas=4,image.tag=next") == 7
    assert replicas_after("--set", "fleetConsole.replicas=null") == 7
    assert replicas_after("--set", "fleetConsole.replicas=2", "--force-conflicts") == 2


def test_the_byte_cap_follows_the_size_of_an_existing_claim(cluster):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1G"}}}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "ours"}}
    output(
        cluster("kubectl", "create", "--filename", "-", input=json.dumps(claim | {"spec": spec}))
    )
    install(cluster, "own", "minimal", "--set", "persistence.existingClaim=ours")

    assert get(cluster, "configmap/own-hoofprint")["data"]["STORE_MAX_BYTES"] == "700000000"
    volumes = get(cluster, "deployment/own-hoofprint")["spec"]["template"]["spec"]["volumes"]
    assert {"name": "data", "persistentVolumeClaim": {"claimName": "ours"}} in volumes
    assert "NotFound" in cluster("kubectl", "get", "persistentvolumeclaim/own-hoofprint").stderr
