"""The manifests, judged by a real Kubernetes API server on loopback. There is no node, so no pod runs.

Pod Security only warns about a Deployment or a StatefulSet, and enforces its policy on the pods that they make.
So each pod template is also submitted as a pod.
"""

import json
import shutil
import subprocess
from contextlib import ExitStack
from uuid import uuid4

import pytest
import trustme
import yaml

from tests.support.commands import ROOT, free_port, wait_for
from tests.support.needs import need

MANIFESTS = ROOT / "deploy" / "kubernetes"
WORKLOADS = ["single", "cluster"]
POLICY = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}


def write_credentials(directory, port):
    authority = trustme.CA()
    server = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(directory / "ca.pem")
    server.cert_chain_pems[0].write_to_path(directory / "server.pem")
    server.private_key_pem.write_to_path(directory / "key.pem")
    token = uuid4().hex
    (directory / "tokens.csv").write_text(f"{token},tester,1,system:masters\n")
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "ca.pem"}
    kubeconfig = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "tester", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "tester", "namespace": "restricted"}}],
        "current-context": "test",
    }
    (directory / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))


def server_commands(port):
    clients = f"http://127.0.0.1:{free_port()}"
    peers = f"http://127.0.0.1:{free_port()}"
    etcd = [
        "etcd",
        "--data-dir=etcd",
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
    ]
    api_server = [
        "kube-apiserver",
        f"--etcd-servers={clients}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",  # which would refuse to advertise loopback
        f"--secure-port={port}",
        "--tls-cert-file=server.pem",
        "--tls-private-key-file=key.pem",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=test",
        "--service-account-key-file=key.pem",
        "--service-account-signing-key-file=key.pem",
        "--service-cluster-ip-range=10.96.0.0/24",
    ]
    return [etcd, api_server]


@pytest.fixture(scope="module")
def apply(tmp_path_factory):
    """Submits an object to a namespace under the `restricted` policy, without storing it. A warning is a failure."""
    for program in ("etcd", "kube-apiserver", "kubectl"):
        need(shutil.which(program), f"{program}, from conda-forge's etcd, kubernetes-server and kubernetes-client")
    directory = tmp_path_factory.mktemp("kubernetes")
    port = free_port()
    write_credentials(directory, port)

    def kubectl(*arguments, given=None):
        command = ["kubectl", "--kubeconfig=kubeconfig", "--cache-dir=cache", *arguments]
        return subprocess.run(
            command, input=json.dumps(given), cwd=directory, capture_output=True, text=True, timeout=300
        )

    def submit(manifest):
        options = ["--dry-run=server", "--validate=strict", "--warnings-as-errors"]
        return kubectl("apply", *options, "--filename=-", given=manifest)

    with ExitStack() as running:
        servers = []
        for command in server_commands(port):
            log = running.enter_context((directory / f"{command[0]}.log").open("wb"))
            servers.append(running.enter_context(subprocess.Popen(command, cwd=directory, stdout=log, stderr=log)))
            running.callback(servers[-1].kill)

        def is_ready():
            assert all(server.poll() is None for server in servers), f"a server has exited; see the logs in {directory}"
            return kubectl("get", "--raw=/readyz").returncode == 0

        wait_for(is_ready, "the API server", 300)
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "restricted", "labels": POLICY}}
        kubectl("create", "--filename=-", given=namespace).check_returncode()
        kubectl("create", "serviceaccount", "default").check_returncode()  # as the absent controller manager would
        yield submit


def read(name):
    return yaml.safe_load((MANIFESTS / f"{name}.yaml").read_text())


def pod_of(workload):
    """As the workload's controller would make it."""
    template = workload["spec"]["template"]
    for claim in workload["spec"].get("volumeClaimTemplates", []):
        name = claim["metadata"]["name"]
        template["spec"]["volumes"].append({"name": name, "persistentVolumeClaim": {"claimName": f"{name}-0"}})
    metadata = template["metadata"] | {"name": "streamnb-0"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


@pytest.mark.parametrize("name", sorted(path.stem for path in MANIFESTS.glob("*.yaml")))
def test_each_manifest_is_valid_and_draws_no_warning(apply, name):
    outcome = apply(read(name))
    assert outcome.returncode == 0, outcome.stderr


@pytest.mark.parametrize("name", WORKLOADS)
def test_each_pod_is_admitted(apply, name):
    outcome = apply(pod_of(read(name)))
    assert outcome.returncode == 0, outcome.stderr


def test_this_server_does_enforce_the_policy(apply):
    pod = pod_of(read("cluster"))
    del pod["spec"]["securityContext"]["seccompProfile"]
    refusal = apply(pod).stderr
    assert "Forbidden" in refusal and "seccompProfile" in refusal


def test_this_server_does_refuse_an_unknown_field(apply):
    workload = read("cluster")
    workload["spec"]["replica"] = 3
    assert 'unknown field "spec.replica"' in apply(workload).stderr
