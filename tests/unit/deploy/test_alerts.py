"""The alerts, under promtool, and what the chart makes of them and of the dashboard."""

import json
import subprocess
from pathlib import Path

import yaml

from deploy.render import CHART, DEPLOY
from tests.support.chart import only, render
from tests.support.promtool import promtool

CASES = Path(__file__).with_name("alert-cases.yaml")
OF_OPERATOR, OF_ROLES = (
    group["rules"] for group in yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"]
)
RULES = OF_OPERATOR + OF_ROLES


def shipped_rules(objects):
    return [rule for group in only(objects, "PrometheusRule")["spec"]["groups"] for rule in group["rules"]]


def test_the_alerts_fire_when_they_should_and_only_then():
    result = subprocess.run([promtool(), "test", "rules", CASES], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_has_a_case_that_fires_and_a_runbook():
    checks = (
        check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case["alert_rule_test"]
    )
    assert {check["alertname"] for check in checks if "exp_alerts" in check} == {r["alert"] for r in RULES}
    for rule in RULES:
        page, anchor = rule["annotations"]["runbook"].split("#")
        assert anchor == rule["alert"].lower()
        assert f"\n### {rule['alert']}\n" in (DEPLOY.parent / page).read_text()


def test_each_alert_links_to_its_runbook_in_the_given_docs():
    objects = render({"prometheusRule": {"enabled": True, "docsUrl": "https://git.example.com/docs/"}})
    links = [rule["annotations"]["runbook_url"] for rule in shipped_rules(objects)]
    assert links == [f"https://git.example.com/{rule['annotations']['runbook']}" for rule in RULES]


def test_a_roles_series_keep_their_namespace_or_are_turned_off_with_their_alerts():
    values = {"prometheusRule": {"enabled": True}, "serviceMonitor": {"enabled": True}}
    assert only(render(values), "ServiceMonitor")["spec"]["endpoints"][0]["honorLabels"]
    objects = render(values | {"roleMetrics": False})
    assert [rule["alert"] for rule in shipped_rules(objects)] == [rule["alert"] for rule in OF_OPERATOR]
    (container,) = only(objects, "Deployment")["spec"]["template"]["spec"]["containers"]
    assert "--no-role-metrics" in container["args"]


def test_the_chart_narrows_the_alerts_to_its_install_and_ships_the_dashboard_whole():
    values = {
        "prometheusRule": {"enabled": True, "alertLabels": {"team": "ml"}},
        "dashboard": {"enabled": True},
    }
    objects = render(values, namespace="ops")
    for shipped, source in zip(shipped_rules(objects), RULES, strict=True):
        # A role's series belong to the install whose leader serves them.
        assert shipped["expr"].count('namespace="ops"') == (
            1 if source in OF_ROLES else source["expr"].count("{")
        )
        routed = {} if source in OF_ROLES else {"namespace": "ops"}
        assert shipped["labels"] == source["labels"] | routed | {"team": "ml"}
        assert shipped["annotations"] == source["annotations"]
    shipped = only(objects, "ConfigMap")["data"]["understudy.json"]
    assert json.loads(shipped) == json.loads((CHART / "files/dashboard.json").read_text())
