"""What the plan reads from a pod's containers and from the node's network agent."""

from tests.lab import App, wait_until


def test_host_port_a_sidecars_probe_and_old_cilium_are_in_the_plan(cluster, namespace, ansible):
    old_image = {"name": "cilium-agent", "image": "lab.invalid/cilium:v1.17.0", "imagePullPolicy": "Never"}
    cluster.create(App("cilium", kind="DaemonSet", container=old_image).build_manifests("")[0], namespace)
    image = cluster.provider.get_image("nginx")
    (app_container,) = App("web", probe=False).build_manifests(image)[0]["spec"]["template"]["spec"]["containers"]
    sidecar = {
        "name": "proxy",
        "image": image,
        "command": ["sh", "-c", "trap 'exit 0' TERM; sleep 3600 & wait"],
        "readinessProbe": {"exec": {"command": ["true"]}, "periodSeconds": 1},
    }
    containers = [sidecar, {**app_container, "ports": [{"containerPort": 8080, "hostPort": 18080}]}]
    cluster.deploy(namespace, App("web", on="node-1", pod_spec={"containers": containers}))
    wait_until(lambda: cluster.list_pods(namespace, "cilium", node="node-1"))
    audit = cluster.start_audit()

    run = ansible.run_maintenance("node-1", {"settle_time": "1s"})

    assert run.rc == 0
    for warning in (
        "it uses hostPort 18080, so its address changes",
        "Ready before it listens",
        "Cilium before 1.18.5",
    ):
        assert warning in run.output
    assert "pods/status" not in {write.resource for write in audit.list_writes()}
