"""A real Prometheus scrapes the operator through a scenario, and answers the dashboard and the alerts."""

import json
import re
from collections import defaultdict

import aiohttp
import yaml
from prometheus_client.parser import text_string_to_metric_families

from deploy.render import CHART, DEPLOY, NAMESPACE
from tests.support import drains, eventually, specs
from tests.support.chart import only, render
from tests.support.groups import GROUPS
from tests.support.promtool import prometheus
from understudy.runtime.testing.pods import BEHAVIOUR
from understudy.runtime.testing.proxy import fault_proxy

VARIABLES = {"$job": "understudy", "$namespace": ".*", "$__rate_interval": "5m"}
GROUP = "chat"
SELECTOR = re.compile(r"(\w+(?=\{)|\bunderstudy_role_\w+)(\{[^}]*\})?")
GROUPING = re.compile(r"\b(?:by|on) \(([^)]*)\)")
TEMPLATED = re.compile(r"\{\{ ?(?:\$labels\.)?(\w+) ?\}\}")


class Prometheus:
    def __init__(self, workspace, target, rules):
        self._address = f"127.0.0.1:{workspace.reserve_port()}"
        # The labels that the ServiceMonitor gives.
        scrape = {"targets": [target], "labels": {"namespace": NAMESPACE}}
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "scrape_configs": [{"job_name": "understudy", "honor_labels": True, "static_configs": [scrape]}],
            "rule_files": ["rules.yaml"],
        }
        (workspace.directory / "rules.yaml").write_text(yaml.safe_dump(rules))
        (workspace.directory / "prometheus.yml").write_text(yaml.safe_dump(config))
        command = [prometheus(), "--config.file=prometheus.yml", "--storage.tsdb.path=series"]
        self.process = workspace.spawn("prometheus", [*command, f"--web.listen-address={self._address}"])

    async def get(self, path, **params):
        try:
            async with aiohttp.request(
                "GET", f"http://{self._address}/api/v1/{path}", params=params
            ) as reply:
                assert reply.status == 200, (params, await reply.text())
                return (await reply.json())["data"]
        except aiohttp.ClientError as error:
            raise AssertionError(self.process.output(5)) from error

    async def query(self, expression):
        return (await self.get("query", query=expression))["result"]


async def test_a_role_that_is_down_fires_its_alert_and_every_query_and_panel_has_data(
    cluster, new_tenant, operators, tmp_path
):
    rules = only(render({"prometheusRule": {"enabled": True}}), "PrometheusRule")["spec"]
    (down,) = (rule for rule in rules["groups"][1]["rules"] if rule["alert"] == "UnderstudyRoleDown")
    down["for"] = "2s"  # its real wait is among the cases for promtool
    async with fault_proxy(cluster) as proxy:
        operator = await start_operator(operators, proxy, tmp_path)
        server = Prometheus(cluster.workspace, operator.metrics_address, rules)
        try:
            broken = await break_a_role(new_tenant, server)
            await play_scenario(new_tenant, proxy)
            variables = VARIABLES | {"$group_namespace": broken.namespace, "$group": GROUP}
            exposed = list(text_string_to_metric_families(await operator.metrics()))
            await eventually(lambda: check_panels(server, exposed, variables), "every panel to have data")
            await eventually(lambda: check_alerts(server, exposed), "every alert to be evaluated")
            await eventually(lambda: check_firing(server, broken.namespace), "the alert to fire")
            await check_variables(server, variables)
            check_documented(exposed)
        finally:
            server.process.end()


async def start_operator(operators, proxy, directory):
    cluster = operators.home.cluster
    port, authority = cluster.workspace.reserve_port(), cluster.authority.certificate.read_bytes()
    flags = (f"--webhook-bind-address=127.0.0.1:{port}", drains.mounted_certificate(cluster, directory))
    operator = await operators.start(*flags, server=proxy.url)
    await operators.home.apply(drains.webhook_configuration("understudy", [port], authority))
    await drains.wait_webhook(operators.home)
    return operator


async def break_a_role(new_tenant, server):
    """Prefill's one instance is rebuilt, and then turns unready."""
    tenant = await new_tenant()
    await tenant.apply(specs.manifest(specs.leader_worker("prefill"), specs.standalone(), name=GROUP))
    await tenant.wait_condition(GROUPS, GROUP)
    await eventually(lambda: server.query(f'understudy_role_ready_instances{{group="{GROUP}"}} == 1'))
    await tenant.sim.crash(f"{GROUP}-prefill-0-1")
    await eventually(lambda: server.query(f'understudy_role_rebuilds_total{{group="{GROUP}"}} == 1'))
    await tenant.wait_condition(GROUPS, GROUP)
    await tenant.patch(
        "pods", f"{GROUP}-prefill-0-0", {"metadata": {"annotations": {BEHAVIOUR: "never-ready"}}}
    )
    return tenant


async def check_firing(server, namespace):
    firing = [each for each in (await server.get("alerts"))["alerts"] if each["state"] == "firing"]
    assert len(firing) == 1, firing
    (alert,) = firing
    named = {"alertname": "UnderstudyRoleDown", "namespace": namespace, "group": GROUP, "role": "prefill"}
    assert alert["labels"] == named | {"severity": "critical"}
    assert alert["annotations"]["summary"] == f"Role prefill of {namespace}/{GROUP} has no ready instance."
    return alert


async def play_scenario(new_tenant, proxy):
    """A throttled start, one drain that completes, and one that is left waiting."""
    proxy.faults.refuse(429, "Too many requests", retry_after=1, verb="create", kind="pods")
    group = specs.manifest(specs.leader_worker())
    served = await drains.crowded(new_tenant, group, *drains.guarded("web"), pods=3)
    blocked = await drains.crowded(new_tenant, *drains.guarded("web"), pods=1, spare_node="never-ready")
    for tenant in (served, blocked):
        (pod,) = await tenant.list("pods", "app=web")
        await tenant.cordon(tenant.nodes[0])
        assert (await drains.eviction_code(tenant, pod["metadata"]["name"]))[0] == 429
    await served.kubectl("drain", served.nodes[0], "--pod-selector=app=web", "--timeout=90s")
    await drains.wait_surge(served, "Completed")
    await drains.wait_surge(blocked, "Surging")


async def check_panels(server, exposed, variables):
    targets = [target for panel in dashboard()["panels"] for target in panel.get("targets", ())]
    for target in targets:
        expression = filled_in(target["expr"], variables)
        await check_names(server, exposed, expression)
        series = await server.query(expression)
        assert series, expression
        assert set(TEMPLATED.findall(target["legendFormat"])) <= series[0]["metric"].keys(), target
    return targets


async def check_alerts(server, exposed):
    rules = [rule for group in (await server.get("rules"))["groups"] for rule in group["rules"]]
    for rule in rules:
        assert rule["health"] == "ok", rule
        await check_names(server, exposed, rule["query"])
        grouped = {label for labels in GROUPING.findall(rule["query"]) for label in labels.split(", ")}
        assert set(TEMPLATED.findall(rule["annotations"]["summary"])) <= grouped, rule
    return rules


async def check_names(server, exposed, expression):
    """Every selector matches a series, and every label that is matched or grouped by is on one."""
    selectors = SELECTOR.findall(expression)
    assert selectors and not re.search(r"\b(understudy|controller_runtime)_", SELECTOR.sub("", expression))
    labels = defaultdict(set)
    for sample in (sample for family in exposed for sample in family.samples):
        labels[sample.name].update(sample.labels)  # Prometheus drops a label whose value is empty.
    for name, matchers in selectors:
        series = await server.query(name + matchers)
        assert series, f"nothing matches {name}{matchers}"
        labels[name].update(*(each["metric"] for each in series))
        assert set(re.findall(r"(\w+)[=!]", matchers)) <= labels[name], name + matchers
    for grouping in GROUPING.findall(expression):
        assert set(grouping.split(", ")) <= labels[selectors[0][0]], expression


async def check_variables(server, variables):
    for variable in dashboard()["templating"]["list"][1:]:
        query = filled_in(variable["query"], variables)
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", query).groups()
        assert await server.get(f"label/{label}/values", **{"match[]": selector})


def check_documented(exposed):
    documented = set(re.findall(r"^\| `([a-z_]+)`", (DEPLOY.parent / "docs/metrics.md").read_text(), re.M))
    names = {family.name + "_total" * (family.type == "counter") for family in exposed}
    assert documented == {name for name in names if not name.startswith("process_")}


def dashboard():
    return json.loads((CHART / "files/dashboard.json").read_text())


def filled_in(expression, variables):
    for variable, value in variables.items():
        expression = expression.replace(variable, value)
    return expression
